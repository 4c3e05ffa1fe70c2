#include "tests/support/faults.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "kernels/cpu/device.h"
#include "kernels/sim/device.h"

namespace tandem::test {
namespace {

// Whatever a faulty device hands out holds a share of this, so that it can be counted.
using Wire = std::shared_ptr<Tripwire>;

void risk(const Wire& wire, ErrorCode code = ErrorCode::device_failure) {
  if (wire->trips()) throw Error({.code = code, .cause = "an injected failure"});
}

// Another target, with its kernels changed.
class WrappedTarget final : public Target {
 public:
  using Wrap = std::function<Launch(const Kernel&, Queue&)>;

  WrappedTarget(std::shared_ptr<const Target> real, Wrap wrap) : real_(std::move(real)), wrap_(std::move(wrap)) {}

  DeviceId id() const override { return real_->id(); }
  bool keeps_whole(const Call& call) const override { return real_->keeps_whole(call); }
  bool fuses(const Group& group) const override { return real_->fuses(group); }
  bool copies_directly_from(DeviceId peer) const override { return real_->copies_directly_from(peer); }

  Support choose(const Group& group) const override {
    Support support = real_->choose(group);
    if (auto* choice = std::get_if<KernelChoice>(&support)) {
      choice->kernel = [kernel = choice->kernel, wrap = wrap_](Queue& queue) { return wrap(kernel, queue); };
    }
    return support;
  }

 private:
  std::shared_ptr<const Target> real_;
  Wrap wrap_;
};

Launch risky(const Wire& wire, Launch launch) {
  return [wire, launch = std::move(launch)](Addresses addresses) {
    risk(wire);
    launch(addresses);
  };
}

class FaultyQueue final : public Queue {
 public:
  FaultyQueue(std::unique_ptr<Queue> real, Wire wire) : real_(std::move(real)), wire_(std::move(wire)) {}

  Queue& real() const { return *real_; }

  // A copy fails as it is queued, or when a sim comes to it and finds no memory there.
  void copy(Location from, Location to, std::size_t bytes) override {
    risk(wire_);
    if (from.device != to.device && wire_->trips()) to.address = nullptr;
    real_->copy(from, to, bytes);
  }

  void record(Event& event) override {
    risk(wire_);
    real_->record(event);
  }

  void wait(Event& event) override {
    risk(wire_);
    real_->wait(event);
  }

  void drain() override { real_->drain(); }

 private:
  std::unique_ptr<Queue> real_;
  Wire wire_;
};

class FaultyDevice final : public Device {
 public:
  FaultyDevice(const std::shared_ptr<Device>& real, const Wire& wire)
      : real_(real), wire_(wire), target_({real, &real->target()}, [wire](const Kernel& kernel, Queue& queue) {
          risk(wire);
          return risky(wire, kernel(dynamic_cast<FaultyQueue&>(queue).real()));
        }) {}

  const Target& target() const override { return target_; }

  Memory allocate(std::size_t bytes) override {
    risk(wire_, ErrorCode::out_of_memory);
    return counted(real_->allocate(bytes));
  }

  std::shared_ptr<void> page_lock(const Memory& host, std::size_t bytes) override {
    risk(wire_, ErrorCode::out_of_memory);
    return counted(real_->page_lock(host, bytes));
  }

  void write(std::byte* to, const std::byte* host, std::size_t bytes) override {
    risk(wire_);
    real_->write(to, host, bytes);
  }

  void read(std::byte* host, const std::byte* from, std::size_t bytes) override { real_->read(host, from, bytes); }

  std::unique_ptr<Queue> make_queue() override {
    risk(wire_);
    return std::make_unique<FaultyQueue>(real_->make_queue(), wire_);
  }

  std::unique_ptr<Event> make_event() override {
    risk(wire_);
    return real_->make_event();
  }

 private:
  template <class T>
  std::shared_ptr<T> counted(const std::shared_ptr<T>& held) const {
    return {std::make_shared<std::pair<std::shared_ptr<T>, Wire>>(held, wire_), held.get()};
  }

  std::shared_ptr<Device> real_;
  Wire wire_;
  WrappedTarget target_;
};

// A sim's kernels fail both as they are queued and as they run.
std::shared_ptr<const Program> load_on_faulty_sims(const Graph& graph, const Options& options, const Wire& wire) {
  const auto processor = std::make_shared<WrappedTarget>(
      cpu::make_target({}), [wire](const Kernel& kernel, Queue& queue) { return risky(wire, kernel(queue)); });
  std::map<DeviceId, std::shared_ptr<Device>> devices;
  devices[host_device] = std::make_shared<FaultyDevice>(cpu::make_device({}), wire);
  for (const DeviceId id : {sim0, sim1}) {
    devices[id] = std::make_shared<FaultyDevice>(sim::make_device(id, options.sim, processor), wire);
  }
  const auto targets = [devices](DeviceId id) -> const Target& { return devices.at(id)->target(); };
  return std::make_shared<Program>(Compiler(graph, options, {}, targets),
                                   [&](DeviceId id, const Options& /*options*/) { return devices.at(id); });
}

TEST_CASE("each allocation, copy and launch on sim may fail, and nothing leaks or hangs", "[faults]") {
  const bool pooled = GENERATE(false, true);
  const Wire wire = std::make_shared<Tripwire>();
  const FaultyMachine machine{
      sim0, sim1, [&](const Graph& graph, const Options& options) { return load_on_faulty_sims(graph, options, wire); },
      [&] { return wire.use_count(); }};
  // One sweep has queues on threads of their own, and the other has them in an awkward order.
  const SimOptions sim{.link_latency_us = 0, .awkward_seed = pooled ? std::optional<std::uint64_t>(3) : std::nullopt};
  CHECK(sweep_faults(machine, *wire, {.threads = 1, .sim = sim}, pooled) > 100);
}

}  // namespace
}  // namespace tandem::test
