#include "kernels/registry.h"

#include <utility>

#include "graph/text.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/evaluate.h"
#include "kernels/cpu/threads.h"
#include "kernels/sim/device.h"

namespace tandem {
namespace {

constexpr int max_threads = 1024;
constexpr const char* no_cuda = "this build has no CUDA back end";

Error absent(DeviceId id) {
  return Error({.code = ErrorCode::device_unavailable,
                .where = to_string(id),
                .cause = no_cuda,
                .mend = "run its nodes on the simulated accelerator with --remap cuda=sim"});
}

// Answers for an absent device as the CPU would.
class EstimatedTarget final : public Target {
 public:
  EstimatedTarget(DeviceId id, std::shared_ptr<const Target> host) : id_(id), host_(std::move(host)) {}

  DeviceId id() const override { return id_; }
  bool estimated() const override { return true; }
  std::optional<Refusal> refuses(const Operator& op) const override { return host_->refuses(op); }
  bool fuses(const Group& group) const override { return host_->fuses(group); }

  Support choose(const Group& group) const override {
    Support support = host_->choose(group);
    if (auto* choice = std::get_if<KernelChoice>(&support)) {
      choice->name = "estimated";
      choice->kernel = [id = id_](Queue& /*queue*/) -> Launch { throw absent(id); };
    }
    return support;
  }

 private:
  DeviceId id_;
  std::shared_ptr<const Target> host_;
};

}  // namespace

int thread_count(const Options& options) {
  if (options.threads < 0 || options.threads > max_threads) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("cannot run on ", options.threads, " threads"),
                 .mend = concat("give a count from 1 to ", max_threads, ", or 0 for all the cores that are allowed")});
  }
  return options.threads > 0 ? options.threads : cpu::usable_cores();
}

std::shared_ptr<Device> open_device(DeviceId id, const Options& options) {
  const int threads = thread_count(options);
  if (id.is_host()) return cpu::make_device(threads);
  if (id.type == DeviceType::sim) return sim::make_device(id, options.sim, cpu::make_target(threads));
  throw absent(id);
}

std::shared_ptr<const Target> describe_device(DeviceId id, const Options& options) {
  if (id.type == DeviceType::cuda) {
    return std::make_shared<EstimatedTarget>(id, cpu::make_target(thread_count(options)));
  }
  const std::shared_ptr<Device> device = open_device(id, options);
  return {device, &device->target()};
}

Evaluator make_evaluator(const Options& options) {
  return [host = open_device(host_device, options)](const Call& call) { return cpu::evaluate(*host, call); };
}

std::vector<DeviceStatus> list_devices() {
  const int threads = thread_count({});
  const SimOptions link;
  return {
      {host_device, true, concat("the host's processor, ", threads, threads == 1 ? " thread" : " threads")},
      {{DeviceType::cuda, 0}, false, no_cuda},
      {{DeviceType::sim, 0},
       true,
       concat("a simulated accelerator, at any index, behind a link of ", link.link_latency_us, " us and ",
              link.link_gigabytes_per_s, " GB/s")},
  };
}

}  // namespace tandem
