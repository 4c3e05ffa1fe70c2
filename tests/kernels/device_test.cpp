#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "kernels/cpu/threads.h"
#include "tests/kernels/bench.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr DeviceId sim0{DeviceType::sim, 0};
constexpr DeviceId sim1{DeviceType::sim, 1};

Options awkward(std::uint64_t seed) { return {.threads = 1, .sim = {.awkward_seed = seed}}; }

struct Subject {
  DeviceId id;
  Options options = {.threads = 1};
};

// Every kind of device that is present, and the sim in its awkward orders too.
std::vector<Subject> subjects() {
  std::vector<Subject> all;
  for (const DeviceStatus& status : list_devices()) {
    if (status.available) all.push_back({status.device});
  }
  for (std::uint64_t seed = 0; seed < 8; ++seed) all.push_back({sim0, awkward(seed)});
  return all;
}

// A device with a few ints of its own and of pinned memory, and two queues.
struct Rig {
  static constexpr std::size_t bytes = 16 * sizeof(int);

  explicit Rig(const Subject& subject) : id(subject.id), device(open_device(id, subject.options)) {
    std::memset(host.get(), 0, bytes);
  }

  Location on_device(std::size_t i) const { return {id, memory.get() + i * sizeof(int)}; }
  Location on_host(std::size_t i) const { return {host_device, host.get() + i * sizeof(int)}; }
  int& operator[](std::size_t i) const { return reinterpret_cast<int*>(host.get())[i]; }

  // Sends an int up on one queue and down on the other.
  int round_trip(int value, bool waits = true) {
    (*this)[0] = value;
    first->copy(on_host(0), on_device(0), sizeof(int));
    first->record(*event);
    if (waits) second->wait(*event);
    second->copy(on_device(0), on_device(1), sizeof(int));
    second->copy(on_device(1), on_host(1), sizeof(int));
    second->record(*event);
    event->synchronize();
    if (!waits) first->drain();
    return (*this)[1];
  }

  DeviceId id;
  std::shared_ptr<Device> device;
  Memory memory = device->allocate(bytes);
  Memory host = open_device(host_device, {})->allocate(bytes);
  std::shared_ptr<void> pinned = device->pin(host, bytes);
  std::unique_ptr<Event> event = device->make_event();
  std::unique_ptr<Queue> first = device->make_queue();
  std::unique_ptr<Queue> second = device->make_queue();
};

TEST_CASE("a device's memory is aligned, keeps its bytes and outlives it") {
  const Subject subject = GENERATE(from_range(subjects()));
  Memory memory;
  const auto device = open_device(subject.id, subject.options);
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
}

TEST_CASE("events order a device's queues, and can be recorded again") {
  Rig rig(GENERATE(from_range(subjects())));
  rig.first->wait(*rig.event);  // Never recorded, so there is nothing to wait for.
  rig.first->copy(rig.on_host(0), rig.on_device(0), 0);
  for (int value = 1; value < 50; ++value) REQUIRE(rig.round_trip(value) == value);
}

TEST_CASE("a queue takes any amount of work, and ends it before it goes") {
  Rig rig(GENERATE(from_range(subjects())));
  rig[0] = 42;
  rig.first->copy(rig.on_host(0), rig.on_device(0), sizeof(int));
  for (std::size_t i = 0; i < 3000; ++i) rig.first->copy(rig.on_device(i % 7), rig.on_device((i + 1) % 7), sizeof(int));
  rig.first->copy(rig.on_device(3000 % 7), rig.on_host(1), sizeof(int));
  rig.first.reset();
  CHECK(rig[1] == 42);
}

TEST_CASE("a device refuses a copy between others, and works on afterwards") {
  Rig rig(GENERATE(from_range(subjects())));
  const auto stray_copy = [&] {
    rig.first->copy({sim1, rig.host.get()}, rig.on_host(1), sizeof(int));
    rig.first->drain();
  };
  CHECK_THROWS_WITH(stray_copy(), ContainsSubstring("cannot copy from sim:1 to cpu:0"));
  CHECK(rig.round_trip(5) == 5);
}

TEST_CASE("a device runs tuned and portable kernels") {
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

TEST_CASE("threads share a device, each with its own queues") {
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

TEST_CASE("sim memory starts as NaN and faults when the host touches it") {
  const auto device = open_device(sim0, {});
  const Memory memory = device->allocate(sizeof(float));
  float value = 0;
  device->read(reinterpret_cast<std::byte*>(&value), memory.get(), sizeof value);
  CHECK(std::isnan(value));

  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGSEGV, SIG_DFL);
    _exit(static_cast<int>(*static_cast<volatile std::byte*>(memory.get())));
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV));
}

TEST_CASE("a sim checks each end of a copy") {
  Rig rig({sim0});
  Rig peer({sim1});
  const auto copy = [&](Location from, Location to, std::size_t bytes = sizeof(int)) {
    rig.first->copy(from, to, bytes);
    rig.first->drain();
  };
  CHECK_THROWS_WITH(copy(peer.on_host(0), rig.on_device(0)), ContainsSubstring("pinned for it"));
  CHECK_THROWS_WITH(copy(rig.on_host(0), rig.on_device(15), 8), ContainsSubstring("not within its own memory"));
  CHECK_THROWS_WITH(copy(rig.on_host(0), {sim0, peer.memory.get()}), ContainsSubstring("belong to sim:1"));

  CHECK(rig.device->target().copies_directly_from(sim1));
  peer.round_trip(9);
  copy(peer.on_device(0), rig.on_device(0));
  copy(rig.on_device(0), rig.on_host(0));
  CHECK(rig[0] == 9);
  rig.pinned.reset();
  CHECK_THROWS_WITH(copy(rig.on_device(0), rig.on_host(0)), ContainsSubstring("pinned for it"));
}

TEST_CASE("a launch on the wrong memory fails, and the failure reaches every waiter") {
  const Options options = GENERATE(Options{.threads = 1}, awkward(1), awkward(2), awkward(3));
  Rig rig({sim0, options});
  Bench bench(sim0, options);
  const Launch launch = bench.choose({bench.call("Relu", {bench.variable({4})})}).kernel(*rig.first);
  const std::array<std::byte*, 4> addresses = {rig.host.get(), rig.memory.get(), nullptr, nullptr};
  const auto before = rig.device->make_event();
  rig.first->record(*before);
  launch(addresses);
  rig.first->record(*rig.event);
  rig.second->wait(*rig.event);
  rig.second->copy(rig.on_device(0), rig.on_host(5), sizeof(int));

  const auto misplaced = ContainsSubstring("not within its own memory");
  CHECK_THROWS_WITH(rig.first->drain(), misplaced);
  CHECK_THROWS_WITH(rig.second->drain(), misplaced);
  CHECK_THROWS_WITH(rig.event->synchronize(), misplaced);
  CHECK_NOTHROW(before->synchronize());
  CHECK(rig[5] == 0);
  CHECK(rig.round_trip(3) == 3);
}

TEST_CASE("awkward orders expose a missing wait, reproducibly") {
  const auto stale_runs = [] {
    std::vector<bool> stale;
    for (std::uint64_t seed = 0; seed < 40; ++seed)
      stale.push_back(Rig({sim0, awkward(seed)}).round_trip(1, false) != 1);
    return stale;
  };
  const std::vector<bool> stale = stale_runs();
  CHECK(std::ranges::count(stale, true) >= 10);
  CHECK(std::ranges::count(stale, false) >= 5);
  CHECK(stale == stale_runs());
}

TEST_CASE("an absent device says why, and can still be planned for") {
  const DeviceId cuda{DeviceType::cuda, 1};
  CHECK_THROWS_WITH(open_device(cuda, {}), ContainsSubstring("cuda:1") && ContainsSubstring("--remap cuda=sim"));
  CHECK(describe_device(cuda, {})->estimated());
  CHECK(describe_device(cuda, {})->id() == cuda);
  CHECK_FALSE(describe_device(sim1, {})->estimated());
}

TEST_CASE("senseless device options are refused") {
  CHECK(thread_count({.threads = 3}) == 3);
  CHECK_THROWS_WITH(thread_count({.threads = -1}), ContainsSubstring("-1 threads"));
  CHECK_THROWS_WITH(thread_count({.threads = 1'000'000}), ContainsSubstring("1000000 threads"));
  CHECK_THROWS_WITH(open_device(sim0, {.sim = {.link_gigabytes_per_s = 0}}), ContainsSubstring("bandwidth"));
}

std::optional<int> core_limit_with(const std::map<std::string, std::string>& files) {
  const auto root = std::filesystem::temp_directory_path() / ("tandem-cgroup-" + std::to_string(getpid()));
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const std::optional<int> limit = cpu::cgroup_core_limit(root);
  std::filesystem::remove_all(root);
  return limit;
}

TEST_CASE("the tightest cgroup quota limits the threads") {
  const std::string version2 = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw";
  CHECK(core_limit_with({}) == std::nullopt);
  CHECK(
      core_limit_with({{"proc/self/mountinfo", version2}, {"proc/self/cgroup", "0::/"}, {"cg/cpu.max", "max 1000"}}) ==
      std::nullopt);
  CHECK(core_limit_with({{"proc/self/mountinfo", version2},
                         {"proc/self/cgroup", "0::/a/b:c/d"},
                         {"cg/a/cpu.max", "800000 100000"},
                         {"cg/a/b:c/cpu.max", "250000 100000"},
                         {"cg/a/b:c/d/cpu.max", "max 100000"},
                         {"cg/other/cpu.max", "100000 100000"}}) == 3);
  CHECK(core_limit_with({{"proc/self/mountinfo",
                          "31 20 0:27 /box /set rw - cgroup cgroup rw,cpuset\n"
                          "32 20 0:28 /box /cg rw - cgroup cgroup rw,cpu,cpuacct"},
                         {"proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/box/job"},
                         {"cg/cpu.cfs_quota_us", "-1"},
                         {"cg/cpu.cfs_period_us", "100000"},
                         {"cg/job/cpu.cfs_quota_us", "50000"},
                         {"cg/job/cpu.cfs_period_us", "100000"}}) == 1);
}

}  // namespace
}  // namespace tandem::test
