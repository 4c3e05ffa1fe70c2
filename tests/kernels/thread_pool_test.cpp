#include "base/threads/thread_pool.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <thread>
#include <vector>

namespace tandem::cpu {
namespace {

// Returns only if all of the team's tasks run at once.
int meet(int most) {
  ThreadTeam team(most);
  std::atomic<int> arrived = 0;
  team.run(team.size(), [&](int /*task*/) {
    for (++arrived; arrived < team.size();) std::this_thread::yield();
  });
  return arrived;
}

TEST_CASE("each task of a parallel loop runs once, whoever else uses the pool") {
  std::atomic<int> miscounted = 0;
  const auto loop_often = [&](int parts) {
    std::vector<int> runs(parts);
    for (int round = 1; round <= 300; ++round) {
      parallel_for(parts, [&](int part) { ++runs[part]; });
      miscounted += parts - static_cast<int>(std::ranges::count(runs, round));
    }
  };
  {
    std::vector<std::jthread> callers;
    for (const int parts : {1, 2, 3, 7}) callers.emplace_back(loop_often, parts);
  }
  CHECK(miscounted == 0);
}

TEST_CASE("a team runs fewer tasks than it has members, or more") {
  ThreadTeam team(4);
  for (int round = 0; round < 300; ++round) {
    std::vector<int> runs(round % 10);
    team.run(round % 10, [&](int task) { ++runs.at(task); });
    REQUIRE(runs == std::vector<int>(round % 10, 1));
  }
}

TEST_CASE("a loop needs no worker, and one within a task stays on its thread") {
  const ThreadTeam all_workers(64);
  std::vector<std::thread::id> threads(130);
  parallel_for(65, [&](int outer) {
    parallel_for(2, [&](int inner) { threads[2 * outer + inner] = std::this_thread::get_id(); });
  });
  for (int outer = 0; outer < 65; ++outer) CHECK(threads[2 * outer] == threads[2 * outer + 1]);
  CHECK(std::ranges::count(threads, std::thread::id()) == 0);
}

TEST_CASE("a team's tasks can wait for each other, also in the child of a fork") {
  REQUIRE(meet(4) == 4);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(meet(4));
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == 4));
}

}  // namespace
}  // namespace tandem::cpu
