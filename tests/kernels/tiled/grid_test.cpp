#include "kernels/cpu/tiled/grid.h"

#include <catch2/catch_test_macros.hpp>

namespace tandem::cpu::tiled {
namespace {

TEST_CASE("a grid covers its matrix, and no part is twice as large as it need be, on any number of threads") {
  constexpr Index panel = 16;
  for (const Index rows : {1, 7, 49, 196, 3136}) {
    for (const Index panels : {1, 3, 24, 36, 63, 200}) {
      for (int threads = 1; threads <= 64; ++threads) {
        const Grid grid(rows, 1, panels * panel, panel, threads);
        Index total = 0;
        Index largest = 0;
        for (int part = 0; part < grid.parts(); ++part) {
          const Index size = grid.rows(part).size() * grid.columns(part).size() / panel;
          total += size;
          largest = std::max(largest, size);
        }
        CAPTURE(rows, panels, threads);
        REQUIRE(grid.parts() <= threads);
        REQUIRE(total == rows * panels);
        REQUIRE(largest <= 2 * divide_up(total, threads));
      }
    }
  }
}

}  // namespace
}  // namespace tandem::cpu::tiled
