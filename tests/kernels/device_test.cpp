#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/threads/cores.h"
#include "tests/kernels/bench.h"
#include "tests/kernels/rig.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr DeviceId sim0{DeviceType::sim, 0};
constexpr DeviceId sim1{DeviceType::sim, 1};

Options awkward(std::uint64_t seed) { return {.threads = 1, .sim = {.awkward_seed = seed}}; }

TEST_CASE("the CPU and sim refuse a copy between others, and work on afterwards") {
  Rig rig(GENERATE(Subject{host_device}, Subject{sim0}, Subject{sim0, awkward(0)}));
  const auto stray_copy = [&] {
    rig.first->copy({sim1, rig.host.get()}, rig.on_host(1), sizeof(int));
    rig.first->drain();
  };
  CHECK_THROWS_WITH(stray_copy(), ContainsSubstring("cannot copy from sim:1 to cpu:0"));
  CHECK(rig.round_trip(5) == 5);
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
  CHECK_THROWS_WITH(copy(peer.on_host(0), rig.on_device(0)), ContainsSubstring("page-locked for it"));
  CHECK_THROWS_WITH(copy(rig.on_host(0), rig.on_device(15), 8), ContainsSubstring("not within its own memory"));
  CHECK_THROWS_WITH(copy(rig.on_host(0), {sim0, peer.memory.get()}), ContainsSubstring("belong to sim:1"));

  CHECK(rig.device->target().copies_directly_from(sim1));
  peer.round_trip(9);
  copy(peer.on_device(0), rig.on_device(0));
  copy(rig.on_device(0), rig.on_host(0));
  CHECK(rig[0] == 9);
  rig.pinned.reset();
  CHECK_THROWS_WITH(copy(rig.on_device(0), rig.on_host(0)), ContainsSubstring("page-locked for it"));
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
  const DeviceId cuda{DeviceType::cuda, 99};
  CHECK_THROWS_WITH(open_device(cuda, {}), ContainsSubstring("cuda:99") && ContainsSubstring("--remap cuda=sim"));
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
  const std::optional<int> limit = cgroup_core_limit(root);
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
