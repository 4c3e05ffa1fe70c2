#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <vector>

#include "graph/target.h"
#include "tests/graph/calls.h"

namespace tandem::test {

inline constexpr double inf = INFINITY;
inline constexpr double nan = NAN;

// A tensor's elements in row-major order.
using Numbers = std::vector<double>;

// Runs the portable kernel of a group: with inputs in several layouts, index by index as a GPU would and through the
// host's own loops, on one thread and on several, and in place where the kernel offers that.
class Trial {
 public:
  Operand given(DType dtype, const Shape& shape, Numbers numbers);

  // Seeded multiples of 1/8 from -4 to 4, or small integers. Every type holds them exactly.
  Operand random(const Shape& shape, DType dtype = DType::float32);

  // An element of an input, by an index that may be of a shape that the input broadcasts to.
  double at(const Operand& input, const Ints& index) const;

  // Every run must give these, to within a rounding of the output's type, and touch no other memory.
  void expect(const Group& group, const std::vector<Numbers>& outputs, bool fault = false) const;
  void expect_each(const Group& group, const std::function<double(const Ints&)>& element) const;

  // Expects what the functors give index by index, which shares no code with the host's loops.
  void expect_definition(const Group& group, bool fault = false) const;

 private:
  std::map<ValueId, Numbers> inputs_;
};

}  // namespace tandem::test
