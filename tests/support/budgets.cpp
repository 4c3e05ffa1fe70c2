#include "tests/support/budgets.h"

#include <catch2/catch_test_macros.hpp>
#include <mutex>
#include <set>

#include "base/text.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/measure/explain.h"

namespace tandem::test {

struct Meter::Record {
  std::mutex mutex;
  DeviceBytes now;
  DeviceBytes peak;
  std::size_t allocations = 0;
};

namespace {

constexpr std::int64_t encoder_width = 64;

class MeteredDevice final : public Device {
 public:
  MeteredDevice(std::shared_ptr<Device> real, std::shared_ptr<Meter::Record> record)
      : real_(std::move(real)), record_(std::move(record)) {}

  Memory allocate(std::size_t bytes) override {
    const DeviceId id = target().id();
    const Memory memory = real_->allocate(bytes);
    const std::scoped_lock lock(record_->mutex);
    record_->peak[id] = std::max(record_->peak[id], record_->now[id] += bytes);
    ++record_->allocations;
    return {memory.get(), [kept = memory, record = record_, id, bytes](std::byte* /*address*/) mutable {
              kept.reset();
              const std::scoped_lock held(record->mutex);
              record->now[id] -= bytes;
            }};
  }

  const Target& target() const override { return real_->target(); }
  std::shared_ptr<void> page_lock(const Memory& host, std::size_t bytes) override {
    return real_->page_lock(host, bytes);
  }
  void write(std::byte* to, const std::byte* host, std::size_t bytes) override { real_->write(to, host, bytes); }
  void read(std::byte* host, const std::byte* from, std::size_t bytes) override { real_->read(host, from, bytes); }
  std::unique_ptr<Queue> make_queue() override { return real_->make_queue(); }
  std::unique_ptr<Event> make_event() override { return real_->make_event(); }

 private:
  std::shared_ptr<Device> real_;
  std::shared_ptr<Meter::Record> record_;
};

class EncoderWriter {
 public:
  EncoderWriter(std::int64_t length, bool shared)
      : file_{.source = "encoder.json",
              .inputs = {float_input("x", {length, encoder_width})},
              .constants = {{"heads", Tensor::of({3}, Ints{-1, 4, encoder_width / 4})},
                            {"rows", Tensor::of({2}, Ints{-1, encoder_width})}}},
        shared_(shared) {}

  GraphBuilder write(int layers) && {
    std::string x = "x";
    for (layer_ = 0; layer_ < layers; ++layer_) {
      x = normalized("attended", x, dense("mixed", attention(x), encoder_width, encoder_width));
      const std::string wide = add("gelu", "Gelu", {dense("wide", x, encoder_width, 4 * encoder_width)});
      x = normalized("encoded", x, dense("narrow", wide, 4 * encoder_width, encoder_width));
    }
    file_.outputs = {x};
    return std::move(file_);
  }

 private:
  std::string add(const std::string& name, const std::string& op, std::vector<std::string> inputs,
                  Attributes attrs = {}) {
    file_.nodes.push_back({concat("layer", layer_, '.', name), op, std::move(inputs), std::move(attrs)});
    return file_.nodes.back().name;
  }

  std::string weight(const std::string& role, const Shape& shape, float least, float most) {
    std::string name = concat(role, shared_ ? 0 : layer_);
    if (names_.insert(name).second) file_.constants.emplace_back(name, random_floats(shape, random_, least, most));
    return name;
  }

  std::string dense(const std::string& name, const std::string& x, std::int64_t from, std::int64_t to) {
    const std::string product = add(name + ".product", "MatMul", {x, weight(name + ".w", {from, to}, -0.1F, 0.1F)});
    return add(name, "Add", {product, weight(name + ".b", {to}, -0.1F, 0.1F)});
  }

  std::string attention(const std::string& x) {
    const auto heads = [&](const std::string& name, const Ints& order) {
      const std::string split =
          add(name + ".split", "Reshape", {dense(name, x, encoder_width, encoder_width), "heads"});
      return add(name + ".heads", "Transpose", {split}, {{"perm", order}});
    };
    const std::string scores = add("scores", "MatMul", {heads("query", {1, 0, 2}), heads("key", {1, 2, 0})});
    const std::string context =
        add("context", "MatMul", {add("shares", "Softmax", {scores}), heads("value", {1, 0, 2})});
    return add("joined", "Reshape", {add("turned", "Transpose", {context}, {{"perm", Ints{1, 0, 2}}}), "rows"});
  }

  std::string normalized(const std::string& name, const std::string& x, const std::string& change) {
    return add(name, "LayerNormalization",
               {add(name + ".sum", "Add", {x, change}), weight(name + ".scale", {encoder_width}, 0.5F, 1)});
  }

  GraphBuilder file_;
  bool shared_;
  int layer_ = 0;
  std::set<std::string> names_;
  std::mt19937 random_;
};

PlanSummary check_within(const RandomCase& given, const DeviceBytes& budgets) {
  Options options = given.options;
  for (const auto& [device, bytes] : budgets) options.budgets.push_back({device, bytes});
  const Meter meter;
  const auto program = meter.load(given.file.build(), options);
  given.check(program);
  PlanSummary summary = explain(program->compiler());
  for (const auto& [device, bytes] : budgets) {
    REQUIRE(meter.peak(device) <= bytes);
    REQUIRE(meter.peak(device) >= memory_on(device, summary).arena_bytes);
  }
  return summary;
}

}  // namespace

Meter::Meter() : record_(std::make_shared<Record>()) {}

std::shared_ptr<const Program> Meter::load(const Graph& graph, const Options& options) const {
  return std::make_shared<const Program>(compile(graph, options), [&](DeviceId id, const Options& given) {
    return std::make_shared<MeteredDevice>(open_device(id, given), record_);
  });
}

std::size_t Meter::peak(DeviceId device) const { return record_->peak[device]; }
std::size_t Meter::now(DeviceId device) const { return record_->now[device]; }
std::size_t Meter::allocations() const { return record_->allocations; }

Options with_budget(Options options, DeviceId device, std::size_t bytes) {
  options.budgets.push_back({device, bytes});
  return options;
}

std::size_t budget_asked_for(const std::function<void()>& work) {
  const Error error = error_from(work);
  INFO(error.what());
  REQUIRE(error.code() == ErrorCode::out_of_memory);
  REQUIRE(error.mend().starts_with("give --budget "));
  return std::stoull(error.mend().substr(error.mend().find('=') + 1));
}

PlanSummary::Device memory_on(DeviceId device, const PlanSummary& summary) {
  const auto found = std::ranges::find(summary.devices, device, &PlanSummary::Device::device);
  return found == summary.devices.end() ? PlanSummary::Device{device} : *found;
}

DeviceBytes check_smallest_budgets(const RandomCase& given, const std::vector<DeviceId>& devices) {
  DeviceBytes budgets;
  for (const DeviceId device : devices) budgets[device] = 0;
  const std::size_t stages = compile(given.file.build(), given.options).staging().stages.size();
  // Each stage of each of two runs may name the accelerators' budgets, and then the host's.
  const std::size_t most_refusals = (stages > 1 ? 2 * stages : 1) * (devices.size() > 1 ? 2 : 1);
  for (std::size_t refusals = 0;; ++refusals) {
    REQUIRE(refusals <= most_refusals);
    try {
      check_within(given, budgets);
      return budgets;
    } catch (const OverBudget& error) {
      for (const auto& [device, bytes] : error.smallest) budgets[device] = bytes;
    }
  }
}

int check_falling_budgets(const RandomCase& given, DeviceId device) {
  const PlanSummary summary = explain(compile(given.file.build(), given.options));
  const PlanSummary::Device unbounded = memory_on(device, summary);
  const std::size_t all = unbounded.weight_bytes + unbounded.arena_bytes + unbounded.output_bytes;
  if (all == 0) return 0;
  const std::size_t least = check_smallest_budgets(given, {device}).at(device);
  CAPTURE(to_string(device), least, all);
  REQUIRE(budget_asked_for([&] { check_within(given, {{device, least - 1}}); }) == least);
  if (!device.is_host() && summary.stage_count == 1) REQUIRE(least <= all);

  int streaming = 0;
  const std::size_t most = std::max(least + 1, all);
  for (const std::size_t budget : std::set{(least + most) / 2, most - 1, most}) {
    CAPTURE(budget);
    const PlanSummary::Device memory = memory_on(device, check_within(given, {{device, budget}}));
    REQUIRE(memory.budget_bytes == budget);
    REQUIRE(memory.weight_bytes + memory.streamed_bytes == unbounded.weight_bytes);
    if (budget >= all && summary.stage_count == 1) REQUIRE(memory.streamed_bytes == 0);
    streaming += memory.streamed_bytes > 0 ? 1 : 0;
  }
  return streaming;
}

GraphBuilder encoder(int layers, std::int64_t length, bool shared) {
  return EncoderWriter(length, shared).write(layers);
}

bool solves_encoder(Executor& executor, const GraphBuilder& file, std::int64_t length) {
  thread_local std::mt19937 random;
  const std::vector inputs{random_floats({length, encoder_width}, random)};
  std::vector<Tensor> outputs(1);
  executor.run(inputs, outputs);
  return error_between(outputs[0], run_once(file.build(), {.threads = 1, .fuse = false}, inputs)[0]) <= 1e-4;
}

void check_encoder_in_a_quarter(DeviceId device, Options options) {
  constexpr std::int64_t length = 8;
  const GraphBuilder file = encoder(4, length);
  std::size_t weight_bytes = 0;
  for (const auto& [name, tensor] : file.constants) weight_bytes += tensor.bytes();
  options.place = {{"op:MatMul", device}};
  const Meter meter;
  const auto program = meter.load(file.build(), with_budget(options, device, weight_bytes / 4));

  const PlanSummary summary = explain(program->compiler());
  for (const PlanSummary::Node& node : summary.nodes) CHECK((node.device == device) == (node.op == "MatMul"));
  CHECK(memory_on(device, summary).streamed_bytes > weight_bytes * 2 / 3);
  Executor executor(program);
  for (int run = 0; run < 3; ++run) CHECK(solves_encoder(executor, file, length));
  CHECK(meter.peak(device) <= weight_bytes / 4);
  CHECK(meter.peak(device) > weight_bytes / 5);
}

}  // namespace tandem::test
