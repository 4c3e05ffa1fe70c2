// Products and chains over random views, in every real type. Small whole numbers keep each result exact.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

class ViewCase {
 public:
  ViewCase(DType dtype, unsigned seed) : dtype_(dtype), random_(seed) {}

  std::string product() {
    const std::int64_t rows = draw(1, 5);
    const std::int64_t depth = draw(1, 8);
    const std::int64_t columns = draw(1, 5);
    Shape shape = {rows, columns};
    std::string result;
    if (draw(0, 2) == 0) {
      const std::int64_t flip_a = draw(0, 1);
      const std::int64_t flip_b = draw(0, 1);
      result = add("Gemm",
                   {view(flip_a != 0 ? Shape{depth, rows} : Shape{rows, depth}, false),
                    view(flip_b != 0 ? Shape{columns, depth} : Shape{depth, columns}), view(shrunk(shape))},
                   {{"transA", flip_a}, {"transB", flip_b}, {"alpha", real(1, 2)}, {"beta", real(0, 2)}});
    } else {
      const Shape batch = {draw(1, 3), draw(1, 6), draw(1, 2)};
      const auto stack = [&](Shape axes, const Shape& matrix) {
        axes.insert(axes.end(), matrix.begin(), matrix.end());
        return axes;
      };
      result = add("MatMul", {view(stack(shrunk(batch), {rows, depth})), view(stack(shrunk(batch), {depth, columns}))});
    }
    if (draw(0, 1) == 0) result = add("Mul", {result, view({columns})});
    if (draw(0, 1) == 0) result = add("Add", {result, view({columns})});
    if (draw(0, 1) == 0) result = add("Add", {view(shape), result});
    return draw(0, 1) == 0 ? add("Relu", {result}) : result;
  }

  std::string chain() {
    const Shape shape = {draw(1, 4), 2 * draw(1, 2), 4 * draw(1, 2)};
    const std::string sum = add("Sub", {view(shape, false), view(shrunk(shape))});
    return add("Relu", {add("Mul", {view(shrunk(shape)), sum})});
  }

  void check(const std::string& result) {
    file_.outputs = {add("Cast", {result}, {{"to", static_cast<std::int64_t>(DType::float32)}})};
    const Graph graph = file_.build();
    CHECK(floats_of(run_once(graph, {.device = cuda0, .threads = 1}, inputs_)[0]) ==
          floats_of(run_once(graph, {.threads = 1, .fuse = false}, inputs_)[0]));
  }

 private:
  std::int64_t draw(std::int64_t low, std::int64_t high) { return low + random_() % (high - low + 1); }
  float real(int low, int high) { return static_cast<float>(draw(low, high)); }

  // A shape that broadcasts to this one.
  Shape shrunk(Shape shape) {
    if (draw(0, 1) == 0) return shape;
    for (std::int64_t& size : shape) size = draw(0, 2) == 0 ? 1 : size;
    return {shape.begin() + draw(0, std::ssize(shape)), shape.end()};
  }

  std::string add(const std::string& op, std::vector<std::string> inputs, Attributes attrs = {}) {
    return file_.nodes.emplace_back(concat('n', file_.nodes.size()), op, std::move(inputs), std::move(attrs)).name;
  }

  std::string constant(const Tensor& tensor) {
    return file_.constants.emplace_back(concat('c', file_.constants.size()), tensor).first;
  }

  std::string source(const Shape& shape, bool is_constant) {
    const Tensor tensor = random_floats(shape, random_, -2, 2);
    for (float& x : tensor.values<float>()) x = std::round(x);
    if (is_constant) return constant(tensor);
    inputs_.push_back(tensor);
    return file_.inputs.emplace_back(float_input(concat('x', inputs_.size()), shape)).name;
  }

  // A part of a larger tensor, whose axes may lie in any order.
  std::string view(const Shape& shape, bool may_be_constant = true) {
    Ints order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (draw(0, 1) == 0) std::ranges::shuffle(order, random_);
    const std::int64_t margin = draw(0, 1) * draw(1, 4);
    Shape stored(shape.size());
    Ints starts;
    Ints ends;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      stored[order[axis]] = shape[axis] + margin;
      starts.push_back(draw(0, 1) * margin);
      ends.push_back(starts.back() + shape[axis]);
    }
    std::string whole =
        add("Cast", {source(stored, may_be_constant && draw(0, 1) == 0)}, {{"to", static_cast<std::int64_t>(dtype_)}});
    if (shape.empty()) return whole;
    const auto list = [&](const Ints& values) { return constant(Tensor::of({std::ssize(values)}, values)); };
    return add("Slice", {add("Transpose", {whole}, {{"perm", order}}), list(starts), list(ends)});
  }

  DType dtype_;
  std::mt19937 random_;
  GraphBuilder file_;
  std::vector<Tensor> inputs_;
};

TEST_CASE("products and chains of random views match the CPU in every real type", "[cuda]") {
  gpus(1);
  const DType dtype = GENERATE(DType::float32, DType::float16, DType::bfloat16, DType::float64);
  for (unsigned seed = 0; seed < 80; ++seed) {
    INFO(concat(dtype, ", seed ", seed));
    ViewCase views(dtype, seed);
    views.check(seed % 3 == 0 ? views.chain() : views.product());
  }
}

}  // namespace
}  // namespace tandem::test
