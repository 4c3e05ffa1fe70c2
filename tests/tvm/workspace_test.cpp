#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "kernels/tvm/workspace_stack.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("workspaces never overlap, and settle in one block as large as their peak") {
  int allocations = 0;
  std::size_t held = 0;
  tvm::WorkspaceStack stack([&](std::size_t bytes) {
    ++allocations;
    held += bytes;
    return Memory(new std::byte[bytes], [&held, bytes](const std::byte* address) {
      held -= bytes;
      delete[] address;
    });
  });
  const auto run = [&] {
    for (const std::size_t size : {128, 1024, 512}) {
      const std::array taken{stack.take(size), stack.take(2 * size), stack.take(size)};
      for (int index = 0; index < 3; ++index) std::fill_n(taken[index], size << index % 2, std::byte(index));
      stack.give_back(taken[1]);
      std::byte* const last = std::fill_n(stack.take(size), size, std::byte{9}) - size;
      CHECK(std::count(taken[0], taken[0] + size, std::byte{0}) + std::count(taken[2], taken[2] + size, std::byte{2}) ==
            2 * static_cast<std::ptrdiff_t>(size));
      for (std::byte* address : {taken[0], last, taken[2]}) stack.give_back(address);
    }
  };
  run();
  CHECK(held == 5 * 1024);
  const int at_first = allocations;
  stack.take(1);
  stack.reclaim();
  run();
  CHECK(allocations == at_first);
}

TEST_CASE("a workspace that is refused ends the run, and the Session goes on") {
  const DeviceId device = GENERATE(host_device, sim0);
  const int type = static_cast<int>(device.type);
  const std::string graph = tvm_graph({{"x", "", {}, {{{1}, 0, type}}}, {"y", "borrow", {0}, {{{1}, 1, type}}}}, {1});
  Options options{.threads = 1, .lib = tvm_library("llvm")};
  options.budgets = {{device, 1 << 20}};
  Session session(Model::load(Scratch().write("graph.json", graph), options));
  const auto borrow = [&](float bytes) { return floats_of(session.run({{"x", Tensor::of<float>({1}, {bytes})}})[0]); };

  const Error over_budget = error_from([&] { borrow(2e6F); });
  CHECK(over_budget.code() == ErrorCode::out_of_memory);
  CHECK_THAT(over_budget.cause(), ContainsSubstring(concat("on ", device)) && ContainsSubstring("for workspaces"));
  const Error absurd = error_from([&] { borrow(1e19F); });
  CHECK(absurd.code() == ErrorCode::out_of_memory);
  CHECK_THAT(absurd.where(), ContainsSubstring(R"(node "y" (tvm_op), function "borrow", a workspace)"));
  for (const float bytes : {6e5F, 7e5F}) CHECK(borrow(bytes) == Floats{1});
}

}  // namespace tandem::test
