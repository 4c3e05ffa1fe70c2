#include "tests/support/random_graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "base/text.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

struct Known {
  std::string name;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t count() const { return TensorType{.shape = shape}.count(); }
  bool is_image() const { return rank() == 4 && count() > 0; }
};

// Each way to grow adds nodes that read `x`, or nothing if `x` does not suit it.
class Generator {
 public:
  Generator(std::mt19937& random, const std::vector<DeviceId>& devices) : random_(random), devices_(devices) {}

  RandomGraph generate() && {
    constexpr std::array ways{
        &Generator::conv,      &Generator::conv_block, &Generator::conv_block,  &Generator::normalize,
        &Generator::unary,     &Generator::unary,      &Generator::binary,      &Generator::binary,
        &Generator::matmul,    &Generator::pool,       &Generator::reduce,      &Generator::reshape,
        &Generator::transpose, &Generator::slice,      &Generator::expand,      &Generator::concatenate,
        &Generator::split,     &Generator::copy,       &Generator::select,      &Generator::gather,
        &Generator::scatter,   &Generator::enlarge,    &Generator::standardize, &Generator::reshape_late};
    values_.push_back(input({between(1, 2), width(), between(2, 7), width()}));
    if (one_in(2)) values_.push_back(input(one_in(2) ? values_[0].shape : Shape{between(0, 4), between(1, 9)}));
    if (one_in(8)) values_.push_back(constant(values_[0].shape));
    std::ranges::reverse(values_);  // Growth mostly goes on from the last.
    for (const auto size = static_cast<std::size_t>(between(1, 16)); graph_.file.nodes.size() < size;) {
      const Known x = one_in(3) ? any_of(values_) : values_.back();
      (this->*any_of(ways))(x);
    }
    choose_outputs();
    return std::move(graph_);
  }

 private:
  static constexpr std::int64_t most_elements = 2000;

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + static_cast<std::int64_t>(random_() % static_cast<std::uint64_t>(most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }

  template <class List>
  typename List::value_type any_of(const List& list) {
    return list[random_() % list.size()];
  }

  // Tiny work takes other kernels than the rest, so some graphs are wide enough to reach those.
  std::int64_t width() { return wide_ ? between(6, 18) : between(1, 6); }

  // Most values that nothing reads, so that only a few nodes are dead, and a few values of any kind.
  void choose_outputs() {
    std::set<std::string> read;
    for (const NodeSpec& node : graph_.file.nodes) read.insert(node.inputs.begin(), node.inputs.end());
    std::vector<std::string>& outputs = graph_.file.outputs;
    for (const Known& value : values_) {
      if (!read.contains(value.name) && (&value == &values_.back() || !one_in(6))) outputs.push_back(value.name);
    }
    for (auto extra = between(0, 2); extra > 0; --extra) outputs.push_back(any_of(values_).name);
  }

  Known input(const Shape& shape) {
    graph_.file.inputs.push_back(float_input(concat("x", graph_.inputs.size()), shape));
    graph_.inputs.push_back(random_floats(shape, random_));
    return {graph_.file.inputs.back().name, shape};
  }

  std::string store(const Tensor& tensor) {
    return graph_.file.constants.emplace_back(concat("c", graph_.file.constants.size()), tensor).first;
  }
  Known constant(const Shape& shape, float least = -1, float most = 1) {
    return {store(random_floats(shape, random_, least, most)), shape};
  }
  std::string integers(const Ints& values) { return store(Tensor::of({std::ssize(values)}, values)); }

  // Now and then one that another node already uses, or one that the caller gives.
  std::string weight(const Shape& shape, std::int64_t fan_in) {
    for (const Known& known : weights_) {
      if (known.shape == shape && one_in(2)) return known.name;
    }
    const float limit = 1.5F / std::sqrt(static_cast<float>(std::max<std::int64_t>(fan_in, 1)));
    return weights_.emplace_back(one_in(10) ? input(shape) : constant(shape, -limit, limit)).name;
  }

  // A value of this shape, which may well be the one that the caller already holds.
  Known peer(const Shape& shape) {
    std::vector<Known> peers;
    std::ranges::copy_if(values_, std::back_inserter(peers), [&](const Known& known) { return known.shape == shape; });
    return any_of(peers);
  }

  std::string next_name(const std::string& op) const { return concat(lower_case(op), graph_.file.nodes.size()); }

  // For a value that nothing grows from, such as one that is not float32.
  std::string add_step(const std::string& op, std::vector<std::string> inputs, Attributes attrs = {}) {
    return graph_.file.nodes.emplace_back(next_name(op), op, std::move(inputs), std::move(attrs)).name;
  }

  void add(const std::string& op, std::vector<std::string> inputs, const Shape& shape, Attributes attrs = {}) {
    values_.push_back({add_step(op, std::move(inputs), std::move(attrs)), shape});
  }

  void convolve(const Known& x, std::int64_t filters, std::int64_t stride) {
    const std::int64_t size = one_in(2) ? 1 : 3;
    const std::int64_t groups = filters == x.shape[1] && one_in(4) ? filters : 1;
    const std::int64_t channels = x.shape[1] / groups;
    std::vector<std::string> inputs{x.name, weight({filters, channels, size, size}, channels * size * size)};
    if (one_in(2)) inputs.push_back(constant({filters}).name);
    add("Conv", inputs, {x.shape[0], filters, (x.shape[2] - 1) / stride + 1, (x.shape[3] - 1) / stride + 1},
        {{"pads", Ints(4, size / 2)}, {"strides", Ints(2, stride)}, {"group", groups}});
  }

  void conv(const Known& x) {
    const std::int64_t filters = width();
    if (x.is_image()) convolve(x, filters, between(1, 2));
  }

  void conv_block(const Known& x) {
    if (!x.is_image()) return;
    convolve(x, x.shape[1], 1);
    if (one_in(2)) normalize(Known(values_.back()));
    if (one_in(2)) combine("Add", values_.back().name, one_in(2) ? x.name : peer(x.shape).name, x.shape);
    if (one_in(2)) add("Relu", {values_.back().name}, x.shape);
  }

  void normalize(const Known& x) {
    if (x.rank() < 2) return;
    const Shape channels{x.shape[1]};
    add("BatchNormalization",
        {x.name, constant(channels).name, constant(channels).name, constant(channels).name,
         constant(channels, 0.5F, 2).name},
        x.shape);
  }

  void unary(const Known& x) {
    const std::string op = any_of(std::array{"Relu", "Tanh", "Sigmoid", "Neg", "Abs", "LeakyRelu", "Identity", "Clip",
                                             "Softmax", "Gelu", "HardSwish", "Softplus"});
    std::vector<std::string> inputs{x.name};
    if (op == "Clip") inputs = {x.name, constant({}, -1, 0).name, constant({}, 0, 1).name};
    add(op, inputs, x.shape);
  }

  void combine(const std::string& op, const std::string& a, const std::string& b, const Shape& shape) {
    add(op, one_in(2) ? std::vector{a, b} : std::vector{b, a}, shape);
  }

  void binary(const Known& x) {
    Shape narrow(x.shape.begin() + between(0, x.rank()), x.shape.end());
    for (std::int64_t& size : narrow) size = one_in(2) ? 1 : size;
    const Known other = !one_in(3) ? peer(x.shape) : (one_in(3) ? input(narrow) : constant(narrow));
    combine(any_of(std::array{"Add", "Add", "Sub", "Mul", "Max"}), x.name, other.name, x.shape);
  }

  void matmul(const Known& x) {
    if (x.rank() < 2) return;
    const std::int64_t depth = x.shape.back();
    Shape shape = x.shape;
    shape.back() = width();
    if (x.rank() > 2 || one_in(2)) return add("MatMul", {x.name, weight({depth, shape.back()}, depth)}, shape);
    add("Gemm", {x.name, weight({shape.back(), depth}, depth), constant({shape.back()}).name}, shape,
        {{"transB", std::int64_t{1}}});
  }

  void pool(const Known& x) {
    if (!x.is_image()) return;
    if (x.shape[2] < 2 || x.shape[3] < 2 || one_in(4)) {
      return add("GlobalAveragePool", {x.name}, {x.shape[0], x.shape[1], 1, 1});
    }
    add(one_in(2) ? "MaxPool" : "AveragePool", {x.name}, {x.shape[0], x.shape[1], x.shape[2] - 1, x.shape[3] - 1},
        {{"kernel_shape", Ints{2, 2}}});
  }

  void reduce(const Known& x) {
    if (x.count() == 0) return;
    const std::int64_t axis = between(0, x.rank() - 1);
    Shape shape = x.shape;
    shape[axis] = 1;
    add("ReduceMean", {x.name, integers({axis})}, shape);
  }

  void reshape(const Known& x) {
    if (x.count() == 0) return;
    if (one_in(3)) return add("Flatten", {x.name}, {x.shape[0], x.count() / x.shape[0]});
    Shape shape = x.shape;
    shape.resize(4, 1);
    std::ranges::shuffle(shape, random_);
    add("Reshape", {x.name, integers(shape)}, shape);
  }

  void transpose(const Known& x) {
    Ints order(x.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    Shape shape;
    for (const std::int64_t axis : order) shape.push_back(x.shape[axis]);
    add("Transpose", {x.name}, shape, {{"perm", order}});
  }

  // Forwards or backwards, maybe with gaps, and maybe to nothing.
  void slice(const Known& x) {
    const std::int64_t axis = between(0, x.rank() - 1);
    const std::int64_t size = x.shape[axis];
    if (size == 0) return;
    const std::int64_t step = any_of(std::array{1, 1, 2, -1});
    const std::int64_t start = between(0, size - 1);
    const std::int64_t to_the_end = step > 0 ? size : -size - 1;
    const bool empty = one_in(6);
    Shape shape = x.shape;
    shape[axis] = empty ? 0 : (step > 0 ? (size - start + step - 1) / step : start + 1);
    add("Slice",
        {x.name, integers({start}), integers({empty ? start : to_the_end}), integers({axis}), integers({step})}, shape);
  }

  void expand(const Known& x) {
    Shape shape = x.shape;
    const auto single = std::ranges::find(shape, 1);
    if (single == shape.end() || x.count() > most_elements) return;
    *single = between(2, 3);
    add("Expand", {x.name, integers(shape)}, shape);
  }

  void concatenate(const Known& x) {
    if (x.count() > most_elements) return;
    const std::int64_t axis = between(0, x.rank() - 1);
    std::vector<std::string> inputs{x.name, peer(x.shape).name};
    Shape shape = x.shape;
    shape[axis] = between(0, 2);
    if (one_in(2)) {
      inputs.push_back(constant(shape).name);
    } else {
      shape[axis] = 0;
    }
    shape[axis] += 2 * x.shape[axis];
    add("Concat", inputs, shape, {{"axis", axis}});
  }

  void split(const Known& x) {
    const std::int64_t axis = between(0, x.rank() - 1);
    if (x.shape[axis] < 2) return;
    const std::int64_t cut = between(1, x.shape[axis] - 1);
    const Ints sizes{cut, x.shape[axis] - cut};
    NodeSpec node{next_name("Split"), "Split", {x.name, integers(sizes)}, {{"axis", axis}}};
    for (const std::int64_t size : sizes) {
      node.outputs.push_back(concat(node.name, '_', node.outputs.size()));
      values_.push_back({node.outputs.back(), x.shape});
      values_.back().shape[axis] = size;
    }
    graph_.file.nodes.push_back(node);
  }

  // The choice is continuous, so rounding cannot flip it by much.
  void select(const Known& x) {
    const std::string other = peer(x.shape).name;
    add("Where", {add_step("Greater", {x.name, other}), other, x.name}, x.shape);
  }

  // One index, which may be a view, or several.
  void gather(const Known& x) {
    if (x.count() == 0) return;
    const std::int64_t axis = between(0, x.rank() - 1);
    Ints indices(between(1, 3));
    for (std::int64_t& index : indices) index = between(-x.shape[axis], x.shape[axis] - 1);
    Shape shape = x.shape;
    shape[axis] = std::ssize(indices);
    add("Gather", {x.name, integers(indices)}, shape, {{"axis", axis}});
  }

  void scatter(const Known& x) {
    if (x.count() == 0) return;
    const std::string row = integers({between(0, x.shape[0] - 1)});
    add("ScatterND", {x.name, row, constant({x.shape.begin() + 1, x.shape.end()}).name}, x.shape);
  }

  void enlarge(const Known& x) {
    if (!x.is_image() || x.count() > most_elements / 4) return;
    const Shape shape{x.shape[0], x.shape[1], 2 * x.shape[2], 2 * x.shape[3]};
    if (one_in(2)) {
      return add("ConvTranspose", {x.name, weight({shape[1], shape[1], 2, 2}, shape[1])}, shape,
                 {{"strides", Ints{2, 2}}});
    }
    add("Resize", {x.name, "", "", integers(shape)}, shape, {{"mode", std::string(one_in(2) ? "linear" : "nearest")}});
  }

  // With a large epsilon, since nearly equal elements would magnify rounding.
  void standardize(const Known& x) {
    if (x.count() == 0) return;
    const Shape row{x.shape.back()};
    add("LayerNormalization", {x.name, constant(row).name, constant(row).name}, x.shape, {{"epsilon", 0.1F}});
  }

  // An input is cast to 0, but only a run can know that, so the graph is cut here.
  void reshape_late(const Known& x) {
    if (x.count() == 0) return;
    const Shape shape(x.shape.rbegin(), x.shape.rend());
    const std::string zero = add_step("Cast", {input({1}).name}, {{"to", static_cast<std::int64_t>(DType::int64)}});
    add("Reshape", {x.name, add_step("Add", {zero, integers(shape)})}, shape);
  }

  void copy(const Known& x) {
    const DeviceId from = any_of(devices_);
    const DeviceId to = any_of(devices_);
    if (from != to) add("Copy", {x.name}, x.shape, copy_node("", "", from, to).attrs);
  }

  std::mt19937& random_;
  const std::vector<DeviceId>& devices_;
  const bool wide_ = one_in(2);
  RandomGraph graph_;
  std::vector<Known> values_;  // Each of rank 2 to 4.
  std::vector<Known> weights_;
};

}  // namespace

RandomGraph random_graph(std::mt19937& random, const std::vector<DeviceId>& devices) {
  return Generator(random, devices).generate();
}

bool is_alias(const std::string& op) { return op == "Identity" || op == "Copy" || find_operator(op)->view; }

}  // namespace tandem::test
