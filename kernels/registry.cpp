#include "kernels/registry.h"

#include <algorithm>

#include "base/text.h"
#include "base/threads/cores.h"
#include "base/threads/fork.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/evaluate.h"
#include "kernels/cuda/driver.h"
#include "kernels/cuda/target.h"
#include "kernels/sim/device.h"

namespace tandem {
namespace {

// Returns what `work` does, or what `otherwise` makes of the Error if a GPU is not to be had.
template <class Work, class Otherwise>
auto unless_absent(const Work& work, const Otherwise& otherwise) -> decltype(work()) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::device_unavailable) throw;
    return otherwise(error);
  }
}

// A remap may have brought any device's budget here.
std::shared_ptr<const cuda::Vendor> vendor_of(DeviceId id, const Options& options) {
  const auto may_apply = [&](const Budget& budget) { return budget.device == id || !options.remap.empty(); };
  const bool has_budget = std::ranges::any_of(options.budgets, may_apply);
  return cuda::driver().vendor(id.index, has_budget ? cuda::Scratch::denied : cuda::Scratch::allowed);
}

std::shared_ptr<Device> open_gpu(DeviceId id, const Options& options) {
  return unless_absent(
      [&] { return cuda::driver().open(id.index, cuda::make_target(id, options.precision, vendor_of(id, options))); },
      [&](const Error& absence) -> std::shared_ptr<Device> {
        throw Error({absence.code(), to_string(id), absence.cause(),
                     concat(absence.mend(), "; or run its nodes on the simulated accelerator with --remap cuda=sim")});
      });
}

// With no GPU, the first is listed as missing.
void list_gpus(std::vector<DeviceStatus>& devices) {
  for (int ordinal = 0, count = 1; ordinal < count; ++ordinal) {
    const DeviceId id{DeviceType::cuda, ordinal};
    devices.push_back(unless_absent(
        [&] {
          count = cuda::driver().count();
          return DeviceStatus{
              id, true,
              concat(cuda::driver().describe(ordinal), ordinal == 0 ? "; " + cuda::driver().libraries() : "")};
        },
        [&](const Error& absence) { return DeviceStatus{id, false, concat(absence.cause(), "; ", absence.mend())}; }));
  }
}

}  // namespace

int thread_count(const Options& options) {
  if (options.threads < 0 || options.threads > most_threads) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("cannot run on ", options.threads, " threads"),
                 .mend = concat("give a count from 1 to ", most_threads, ", or 0 for all the cores that are allowed")});
  }
  return options.threads > 0 ? options.threads : usable_cores();
}

std::shared_ptr<Device> open_device(DeviceId id, const Options& options) {
  const cpu::Tuning tuning{.threads = thread_count(options),
                           .expands_weights = options.fuse && !options.compact_weights};
  switch (id.type) {
    case DeviceType::cuda:
      return open_gpu(id, options);
    case DeviceType::sim:
      return sim::make_device(id, options.sim, cpu::make_target(tuning));
    case DeviceType::cpu:
      break;
  }
  return cpu::make_device(tuning);
}

std::shared_ptr<const Target> describe_device(DeviceId id, const Options& options) {
  if (id.type == DeviceType::cuda) {
    return cuda::make_target(id, options.precision,
                             unless_absent([&] { return vendor_of(id, options); },
                                           [](const Error& /*absence*/) { return cuda::make_estimating_vendor(); }));
  }
  const std::shared_ptr<Device> device = open_device(id, options);
  return {device, &device->target()};
}

std::string host_instruction_set() { return cpu::Tuning().routines->instruction_set; }

Evaluator make_evaluator(const Options& options) {
  return [host = open_device(host_device, options)](const Call& call) { return cpu::evaluate(*host, call); };
}

std::vector<DeviceStatus> list_devices() {
  const ForkGuard guard;
  const int threads = thread_count({});
  const SimOptions link;
  std::vector<DeviceStatus> devices = {
      {host_device, true, concat("the host's processor, ", threads, threads == 1 ? " thread" : " threads")}};
  list_gpus(devices);
  devices.push_back({{DeviceType::sim, 0},
                     true,
                     concat("a simulated accelerator, at any index, behind an assumed link of ", link.link_latency_us,
                            " us and ", link.link_gigabytes_per_s, " GB/s")});
  return devices;
}

}  // namespace tandem
