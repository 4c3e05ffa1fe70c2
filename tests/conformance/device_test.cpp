#include <catch2/generators/catch_generators_range.hpp>
#include <thread>

#include "tests/conformance/subjects.h"
#include "tests/kernels/bench.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

TEST_CASE("a device's memory is aligned, keeps its bytes and outlives it", "[conformance]") {
  const Subject subject = GENERATE(from_range(subjects()));
  Memory memory;
  auto device = open_device(subject.id, subject.options);
  CHECK(device->target().id() == subject.id);
  for (const std::size_t size : {0, 1, 1000, 70'000, 2'100'000}) {
    memory = device->allocate(size);
    CHECK(reinterpret_cast<std::uintptr_t>(memory.get()) % buffer_alignment == 0);
    const std::vector<std::byte> sent(size, std::byte{7});
    std::vector<std::byte> received(size);
    device->write(memory.get(), sent.data(), size);
    device->read(received.data(), memory.get(), size);
    CHECK((size == 0 || std::memcmp(sent.data(), received.data(), size) == 0));
  }
  device.reset();
  std::byte last{};
  open_device(subject.id, subject.options)->read(&last, memory.get() + 2'099'999, 1);
  CHECK(last == std::byte{7});
}

TEST_CASE("events order a device's queues, and can be recorded again", "[conformance]") {
  Rig rig(GENERATE(from_range(subjects())));
  rig.first->wait(*rig.event);  // Never recorded, so there is nothing to wait for.
  rig.first->copy(rig.on_host(0), rig.on_device(0), 0);
  for (int value = 1; value < 50; ++value) REQUIRE(rig.round_trip(value) == value);
}

TEST_CASE("a queue takes any amount of work, and ends it before it goes", "[conformance]") {
  Rig rig(GENERATE(from_range(subjects())));
  rig[0] = 42;
  rig.first->copy(rig.on_host(0), rig.on_device(0), sizeof(int));
  for (std::size_t i = 0; i < 3000; ++i) rig.first->copy(rig.on_device(i % 7), rig.on_device((i + 1) % 7), sizeof(int));
  rig.first->copy(rig.on_device(3000 % 7), rig.on_host(1), sizeof(int));
  rig.first.reset();
  CHECK(rig[1] == 42);
}

TEST_CASE("a device runs tuned and portable kernels", "[conformance]") {
  const Subject subject = GENERATE(from_range(subjects()));
  Bench bench(subject.id, subject.options);
  for (const std::int64_t size : {2, 20}) {
    const Operand a = bench.variable({size, size});
    const Operand b = bench.constant({size, size});
    std::vector<double> expected(size * size);
    for (std::int64_t i = 0; i < size * size; ++i) {
      for (std::int64_t k = 0; k < size; ++k) {
        expected[i] += double{bench.values(a)[i / size * size + k]} * bench.values(b)[k * size + i % size];
      }
    }
    const Group group = {bench.call("MatMul", {a, b})};
    require_close(bench.run(group, bench.choose(group)), expected);
  }
}

TEST_CASE("threads share a device, each with its own queues", "[conformance]") {
  const Subject subject = GENERATE(from_range(subjects()));
  std::array<int, 3> right = {};
  std::vector<std::thread> threads;
  for (int& count : right) {
    threads.emplace_back([&count, &subject] {
      Rig rig(subject);
      for (int value = 0; value < 30; ++value) count += static_cast<int>(rig.round_trip(value) == value);
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(right == std::array{30, 30, 30});
}

TEST_CASE("a device reports an allocation that cannot be met, and works on", "[conformance]") {
  Rig rig(GENERATE(from_range(subjects())));
  const Error error = error_from([&] { rig.device->allocate(std::size_t{1} << 60); });
  CHECK(error.code() == ErrorCode::out_of_memory);
  CHECK(error.where() == to_string(rig.id));
  CHECK_FALSE(error.mend().empty());
  CHECK(rig.round_trip(5) == 5);
}

TEST_CASE("host memory stays pinned until its last pin goes", "[conformance]") {
  Rig rig(GENERATE(from_range(subjects())));
  const std::shared_ptr<void> again = rig.device->page_lock(rig.host, Rig::bytes);
  rig.pinned.reset();
  CHECK(rig.round_trip(6) == 6);
}

TEST_CASE("a fault that depends on the data fails one run only", "[conformance][executor]") {
  const Subject subject = GENERATE(from_range(subjects()));
  const Graph graph = GraphBuilder{.inputs = {{"index", DType::int64, {{1}}}},
                                   .constants = {{"table", Tensor::of<float>({3}, {10, 20, 30})}},
                                   .nodes = {{"pick", "Gather", {"table", "index"}, {}, {}, subject.id}},
                                   .outputs = {"pick"}}
                          .build();
  Executor executor(std::make_shared<const Program>(graph, subject.options));
  std::vector<Tensor> outputs(1);
  const auto pick = [&](std::int64_t index) {
    executor.run(std::vector{Tensor::of<std::int64_t>({1}, {index})}, outputs);
  };

  for (const std::int64_t index : {2, 0}) {
    CHECK(error_from([&] { pick(3); }).where().find("\"pick\"") != std::string::npos);
    pick(index);
    CHECK(floats_of(outputs[0]) == std::vector{10.0F * static_cast<float>(index + 1)});
  }
}

}  // namespace
}  // namespace tandem::test
