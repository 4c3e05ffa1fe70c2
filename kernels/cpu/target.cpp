#include <array>

#include "kernels/cpu/device.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/portable.h"
#include "kernels/portable/plan.h"

namespace tandem::cpu {
namespace {

// In order of preference. The portable kernels take whatever these leave.
constexpr std::array families = {choose_convolution, choose_matmul,  choose_pooling,
                                 choose_selection,   choose_softmax, choose_reorder};

class HostTarget final : public Target {
 public:
  explicit HostTarget(int threads) : threads_(threads) {}

  DeviceId id() const override { return host_device; }

  bool keeps_whole(const Call& call) const override { return choose_convolution({call}, threads_).has_value(); }

  bool fuses(const Group& group) const override {
    return fuses_convolution(group) || fuses_matmul(group) || portable::fuses(group);
  }

  Support choose(const Group& group) const override {
    for (const auto family : families) {
      if (std::optional<KernelChoice> choice = family(group, threads_)) return std::move(*choice);
    }
    return choose_portable(group, threads_);
  }

 private:
  int threads_;
};

}  // namespace

std::shared_ptr<const Target> make_target(int threads) { return std::make_shared<HostTarget>(threads); }

}  // namespace tandem::cpu
