#include <array>

#include "kernels/cpu/device.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/portable.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/portable/plan.h"

namespace tandem::cpu {
namespace {

// In order of preference. The portable kernels take whatever these leave.
constexpr std::array own_families = {tiled::choose_pipeline, tiled::choose_winograd, tiled::choose_product,
                                     tiled::choose_gathered, tiled::choose_affine,   tiled::choose_attention,
                                     tiled::choose_rowwise};
constexpr std::array families = {choose_convolution, choose_matmul, choose_pooling, choose_selection, choose_reorder};

class HostTarget final : public Target {
 public:
  explicit HostTarget(const Tuning& tuning) : tuning_(tuning) {}

  DeviceId id() const override { return host_device; }

  bool keeps_whole(const Call& call) const override {
    return (tuning_.routines != nullptr && tiled::keeps_attention(call)) || choose_convolution({call}, tuning_.threads);
  }

  bool fuses(const Group& group) const override {
    if (tuning_.routines != nullptr) {
      if (tiled::is_rowwise(group.front())) return false;
      if (tiled::fuses_pipeline(group, tuning_) || tiled::fuses_product(group, tuning_) ||
          tiled::fuses_affine(group, tuning_))
        return true;
    }
    return fuses_convolution(group) || fuses_matmul(group) || portable::fuses(group);
  }

  Support choose(const Group& group) const override {
    if (const OwnKernel& own = group.front().op->own_kernel) return own(group.front(), id());
    for (const auto family : std::span(own_families).first(tuning_.routines != nullptr ? own_families.size() : 0)) {
      if (std::optional<KernelChoice> choice = family(group, tuning_)) return std::move(*choice);
    }
    for (const auto family : families) {
      if (std::optional<KernelChoice> choice = family(group, tuning_.threads)) return std::move(*choice);
    }
    return choose_portable(group, tuning_.threads);
  }

 private:
  Tuning tuning_;
};

}  // namespace

std::shared_ptr<const Target> make_target(const Tuning& tuning) { return std::make_shared<HostTarget>(tuning); }

}  // namespace tandem::cpu
