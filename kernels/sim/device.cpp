#include "kernels/sim/device.h"

#include <atomic>
#include <utility>

#include "base/text.h"
#include "kernels/cpu/device.h"
#include "kernels/sim/memory.h"
#include "kernels/sim/stream.h"

namespace tandem::sim {
namespace {

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

class SimEvent final : public Event {
 public:
  void synchronize() override {
    if (mark.stream) rethrow(mark.stream->reach(mark.count));
  }

  Mark mark;
};

class SimQueue final : public Queue {
 public:
  SimQueue(DeviceId device, const SimOptions& options, std::shared_ptr<Engines> engines, std::uint32_t ordinal)
      : stream_(std::make_shared<Stream>(device, options, std::move(engines), ordinal)) {}
  ~SimQueue() override { stream_->drain(); }

  // What the host kernels behind its launches are made for. They get the real bytes of their workspaces.
  Queue& processor(DeviceId device) {
    processor_.allocators.own = [this, device](std::size_t bytes) {
      const Memory memory = allocators.own(bytes);
      return Memory(memory, resolve(device, memory.get(), bytes));
    };
    return processor_;
  }

  void launch(LaunchCommand command) { stream_->submit(std::move(command)); }
  void copy(Location from, Location to, std::size_t bytes) override { stream_->submit(CopyCommand{from, to, bytes}); }
  void record(Event& event) override { dynamic_cast<SimEvent&>(event).mark = {stream_, stream_->submit({})}; }
  void drain() override { rethrow(stream_->drain()); }

  void wait(Event& event) override {
    const auto* own = dynamic_cast<const SimEvent*>(&event);
    if (own == nullptr) {
      event.synchronize();
    } else if (own->mark.stream) {
      stream_->submit(own->mark);
    }
  }

 private:
  cpu::HostQueue processor_;
  std::shared_ptr<Stream> stream_;
};

// The bytes that a kernel may touch around one of its addresses.
struct Extent {
  std::size_t before = 0;
  std::size_t bytes = 0;
};

Extent extent_of(const Read& read, const Group& group) {
  for (const Call& call : group) {
    const auto input = std::ranges::find(call.inputs, read.value, &Operand::value);
    if (input == call.inputs.end() || input->type.count() == 0) continue;
    std::size_t before = 0;
    std::size_t after = 1;
    for (std::size_t axis = 0; axis < read.strides.size(); ++axis) {
      const std::int64_t reach = (input->shape()[axis] - 1) * read.strides[axis];
      (reach < 0 ? before : after) += static_cast<std::size_t>(std::abs(reach));
    }
    return {before * size_of(input->dtype()), (before + after) * size_of(input->dtype())};
  }
  return {};
}

// One for each address but the fault flag's.
std::vector<Extent> extents_of(const KernelChoice& choice, const Group& group) {
  std::vector<Extent> extents;
  for (const auto& operand : choice.operands) {
    const auto* read = std::get_if<Read>(&operand);
    extents.push_back(read != nullptr ? extent_of(*read, group) : Extent{.bytes = std::get<Packed>(operand).bytes});
  }
  for (const Operand& output : group.back().outputs) extents.push_back({.bytes = output ? output.type.bytes() : 0});
  extents.push_back({.bytes = choice.workspace_bytes});
  return extents;
}

// Checks each address, and runs a host kernel on the bytes behind them.
Launch on_real_memory(DeviceId device, const std::vector<Extent>& extents, Launch launch) {
  std::vector<std::byte*> real(extents.size() + 1);
  return [device, extents, launch = std::move(launch), real](Addresses addresses) mutable {
    for (std::size_t i = 0; i < extents.size(); ++i) {
      const auto [before, bytes] = extents[i];
      real[i] = bytes == 0 ? addresses[i] : resolve(device, addresses[i] - before, bytes) + before;
    }
    real.back() = addresses[extents.size()];
    if (real.back() != nullptr) require_pinned(device, real.back(), sizeof(std::uint32_t));
    launch(real);
  };
}

class SimTarget final : public Target {
 public:
  SimTarget(DeviceId id, std::shared_ptr<const Target> host) : id_(id), host_(std::move(host)) {}

  DeviceId id() const override { return id_; }
  std::optional<Refusal> refuses(const Operator& op) const override { return host_->refuses(op); }
  bool keeps_whole(const Call& call) const override { return host_->keeps_whole(call); }
  bool prefers_float32() const override { return host_->prefers_float32(); }
  bool fuses(const Group& group) const override { return host_->fuses(group); }
  bool copies_directly_from(DeviceId peer) const override { return peer.type == DeviceType::sim; }

  Support choose(const Group& group) const override {
    const OwnKernel& own_kernel = group.front().op->own_kernel;
    Support support = own_kernel ? own_kernel(group.front(), id_) : host_->choose(group);
    if (auto* choice = std::get_if<KernelChoice>(&support)) {
      choice->shares_workspace = false;
      choice->kernel = [id = id_, extents = extents_of(*choice, group), kernel = choice->kernel](Queue& queue) {
        auto& own = dynamic_cast<SimQueue&>(queue);
        const auto work = std::make_shared<const Launch>(on_real_memory(id, extents, kernel(own.processor(id))));
        return [work, &own](Addresses addresses) { own.launch({work, addresses}); };
      };
    }
    return support;
  }

 private:
  DeviceId id_;
  std::shared_ptr<const Target> host_;
};

class SimDevice final : public Device {
 public:
  SimDevice(DeviceId id, const SimOptions& options, std::shared_ptr<const Target> host)
      : id_(id), options_(options), target_(id, std::move(host)) {}

  const Target& target() const override { return target_; }
  Memory allocate(std::size_t bytes) override { return sim::allocate(id_, bytes); }
  std::shared_ptr<void> page_lock(const Memory& host, std::size_t bytes) override {
    return sim::page_lock(id_, host, bytes);
  }

  void write(std::byte* to, const std::byte* host, std::size_t bytes) override {
    if (bytes > 0) copy_over_link(options_, resolve(id_, to, bytes), host, bytes);
  }

  void read(std::byte* host, const std::byte* from, std::size_t bytes) override {
    if (bytes > 0) copy_over_link(options_, host, resolve(id_, from, bytes), bytes);
  }

  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<SimQueue>(id_, options_, engines_, queues_made_++);
  }
  std::unique_ptr<Event> make_event() override { return std::make_unique<SimEvent>(); }

 private:
  DeviceId id_;
  SimOptions options_;
  SimTarget target_;
  std::shared_ptr<Engines> engines_ = std::make_shared<Engines>();
  std::atomic<std::uint32_t> queues_made_ = 0;
};

void check_link(const SimOptions& options) {
  if (options.link_latency_us >= 0 && options.link_latency_us <= 1e7 && options.link_gigabytes_per_s >= 1e-6) return;
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = concat("the simulated link cannot have a latency of ", options.link_latency_us,
                               " microseconds and a bandwidth of ", options.link_gigabytes_per_s, " GB/s"),
               .mend = "give a latency from 0 to 10 seconds, and a bandwidth of at least 1 kB/s"});
}

}  // namespace

std::shared_ptr<Device> make_device(DeviceId id, const SimOptions& options, std::shared_ptr<const Target> host) {
  check_link(options);
  return std::make_shared<SimDevice>(id, options, std::move(host));
}

}  // namespace tandem::sim
