#include "planner/rewrite/quantized.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/elements.h"
#include "base/narrow_types.h"
#include "graph/ops/axes.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// Beyond this depth, a sum of products of codes might not fit in 32 bits.
constexpr std::int64_t most_integer_depth = 1 << 15;

// More than any exporter writes between a weight and its product.
constexpr std::size_t most_weight_views = 4;

// More than any activation takes.
constexpr std::size_t most_tabulated_nodes = 24;

std::vector<double> numbers_of(const Operand& constant) {
  std::vector<double> numbers;
  with_elements(constant.constant, [&](auto elements) { numbers.assign(elements.begin(), elements.end()); });
  return numbers;
}

// A Dequantize of a weight, as the second matrix of a product.
struct QuantizedMatrix {
  Call dequantize;
  std::vector<int> origins;
  std::int64_t depth;
  std::int64_t columns;
  bool is_transposed;  // The codes of one column lie together.
  std::int64_t block_size;
};

class QuantizedRewriter {
 public:
  QuantizedRewriter(TypedGraph& graph, const Folding& folding)
      : graph_(graph), folding_(folding), expander_(graph, folding) {}

  void run() {
    for (TypedNode& node : std::exchange(graph_.nodes, {})) {
      node_ = std::move(node);
      const Call& call = node_.calls.front();
      if (!node_.landing_storage && call.outputs.size() == 1 && rewrite(call)) {
        graph_.nodes.back().calls.front().outputs = call.outputs;
      } else {
        graph_.nodes.push_back(std::move(node_));
      }
      note_writers();
    }
    remove_unused_nodes(graph_);
  }

 private:
  // If it answers true, the last node that it has added computes the call's result.
  bool rewrite(const Call& call) {
    if (call.is("Conv")) return convolve_codes(call);
    if (call.is("MatMul") || call.is("Gemm")) return multiply_codes(call);
    if (call.is("Add")) return add_codes(call);
    if (call.is("Quantize")) return requantize(call) || tabulate(call);
    if (call.is("Gather") && gather_rows(call)) return true;
    return (call.op->view || call.is("MaxPool") || call.is("Gather")) && move_codes(call);
  }

  void note_writers() {
    writers_.resize(graph_.values.size(), no_node);
    for (; noted_ < graph_.nodes.size(); ++noted_) {
      for (const Operand& output : graph_.nodes[noted_].calls.front().outputs) {
        if (output) writers_[output.value] = static_cast<int>(noted_);
      }
    }
  }

  // A copy, since adding a node moves the others. Only nodes on this node's device count.
  std::optional<TypedNode> writer_of(const Operand& operand) const {
    const int writer = operand && std::cmp_less(operand.value, writers_.size()) ? writers_[operand.value] : no_node;
    return writer != no_node && graph_.nodes[writer].device == node_.device ? std::optional(graph_.nodes[writer])
                                                                            : std::nullopt;
  }

  bool is_fixed(const Operand& operand) const {
    return !operand || (operand.constant && (!graph_.tracer || graph_.tracer->is_literal(operand)));
  }

  // For a Quantize or a Dequantize: whether all elements have one known scale, which is moderate and positive.
  bool is_uniform(const Call& call) const {
    const auto is_number = [&](const Operand& input) { return input.rank() == 0 && is_fixed(input); };
    if (!is_number(call.inputs[1]) || !is_number(call.inputs[2])) return false;
    const double scale = numbers_of(call.inputs[1]).front();
    return scale > 0x1p-60 && scale < 0x1p60;
  }

  // The node that makes this float32 value from 8-bit activations, or else weights, with one scale.
  std::optional<TypedNode> dequantizer_of(const Operand& operand, bool of_weights = false) const {
    std::optional<TypedNode> node = writer_of(operand);
    if (!node || !node->calls.front().is("Dequantize") || operand.dtype() != DType::float32) return std::nullopt;
    const Operand& codes = node->calls.front().inputs[0];
    return is_8_bit_integer(codes.dtype()) && bool(codes.constant) == of_weights && is_uniform(node->calls.front())
               ? node
               : std::nullopt;
  }

  Call call_of(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs = {}) const {
    const Operator* found = find_operator(op);
    return {found, complete_attributes(*found, attrs), std::move(inputs), {{.value = 0}}};
  }

  Operand add(Call call, std::optional<int> origin = {}) {
    const std::string name = graph_.values[node_.calls.front().outputs[0].value].name;
    return expander_.expand(std::move(call), {origin.value_or(node_.origins.front()), node_.device, name}).front();
  }

  Operand add(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs = {}) {
    return add(call_of(op, std::move(inputs), attrs));
  }

  Operand real(float value) { return expander_.add_constant(Tensor::of<float>({}, {value})); }

  Operand reshaped(const Operand& operand, const Shape& shape) {
    if (!operand || operand.shape() == shape) return operand;
    return add("Reshape", {operand, expander_.add_constant(Tensor::of({std::ssize(shape)}, shape))},
               {{"allowzero", 1}});
  }

  // A file that gives no zero point has a real 0 here.
  static Operand zero_of(const Call& dequantize) {
    return dequantize.inputs[2].dtype() == dequantize.inputs[0].dtype() ? dequantize.inputs[2] : Operand();
  }

  bool has_kernel_for(Call call) const {
    call.outputs[0].type = call.op->infer(call).front();
    return (*folding_.targets)(node_.device).keeps_whole(call);
  }

  // Adds a product of codes, and turns its sums into reals. `of_columns` is the shape under which they have one scale
  // each.
  Operand add_scaled(Call product, const TypedNode& input, const Call& weights, std::vector<int> absorbed,
                     const Shape& of_columns) {
    const Operand sums = add(std::move(product));
    absorbed.push_back(input.origins.front());
    graph_.nodes.back().absorbed = std::move(absorbed);
    const auto as_real = [&](const Operand& operand) {
      return add("Cast", {operand}, {{"to", static_cast<std::int64_t>(DType::float32)}});
    };
    const Operand& scales = weights.inputs[1];
    const Operand partly =
        add("Mul", {as_real(sums), as_real(reshaped(scales, scales.type.count() == 1 ? Shape() : of_columns))});
    return add("Mul", {partly, as_real(input.calls.front().inputs[1])});
  }

  bool convolve_codes(const Call& conv) {
    const std::optional<TypedNode> input = dequantizer_of(conv.inputs[0]);
    const std::optional<TypedNode> filters = input ? writer_of(conv.inputs[1]) : std::nullopt;
    if (!filters) return false;
    const Call& weights = filters->calls.front();
    const std::int64_t count = conv.inputs[1].shape()[0];
    Shape of_filters(conv.inputs[1].rank(), 1);
    of_filters[0] = count;
    if (!weights.is("Dequantize") || !std::ranges::all_of(weights.inputs, [&](auto& in) { return is_fixed(in); }) ||
        !is_8_bit_integer(weights.inputs[0].dtype()) || weights.inputs[0].type.count() / count > most_integer_depth ||
        (weights.inputs[1].type.count() != 1 && weights.inputs[1].shape() != of_filters)) {
      return false;
    }
    const Call& image = input->calls.front();
    const Operand zeros = zero_of(weights);
    Call product = call_of("ConvInteger",
                           {image.inputs[0], weights.inputs[0], zero_of(image), reshaped(zeros, {zeros.type.count()})},
                           conv.attrs);
    if (!has_kernel_for(product)) return false;
    of_filters.pop_back();
    const Operand result = add_scaled(std::move(product), *input, weights, filters->origins, of_filters);
    if (conv.has_input(2)) add("Add", {result, reshaped(conv.inputs[2], of_filters)});
    return true;
  }

  // Looks through the views between the Dequantize and the product.
  std::optional<QuantizedMatrix> matrix_of(const Operand& operand, bool is_transposed) const {
    std::vector<Call> views;
    std::vector<int> origins;
    std::optional<TypedNode> node = operand.rank() == 2 ? writer_of(operand) : std::nullopt;
    const auto are_fixed = [&](std::span<const Operand> inputs) {
      return std::ranges::all_of(inputs, [&](auto& in) { return is_fixed(in); });
    };
    for (; node && node->calls.front().op->view && views.size() < most_weight_views;
         node = writer_of(views.back().inputs[0])) {
      const Call& view = views.emplace_back(node->calls.front());
      if (view.outputs.size() != 1 || !are_fixed(std::span(view.inputs).subspan(1))) return std::nullopt;
      origins.push_back(node->origins.front());
    }
    if (!node || !node->calls.front().is("Dequantize") || !are_fixed(node->calls.front().inputs)) return std::nullopt;
    origins.push_back(node->origins.front());
    const Call& call = node->calls.front();
    const Shape& codes = call.inputs[0].shape();
    std::optional<Layout> layout = Layout{row_major(codes)};
    for (auto view = views.rbegin(); layout && view != views.rend(); ++view) layout = view->op->view(*view, 0, *layout);
    if (!layout || layout->offset != 0) return std::nullopt;

    const std::int64_t depth = operand.shape()[is_transposed ? 1 : 0];
    const std::int64_t columns = operand.shape()[is_transposed ? 0 : 1];
    if (is_transposed) std::ranges::reverse(layout->strides);
    const std::int64_t padded_depth = call.inputs[0].type.count() / columns;
    const bool by_column = !same_layout({depth, columns}, layout->strides, {columns, 1});
    if (padded_depth * columns != call.inputs[0].type.count() ||
        (by_column && !same_layout({depth, columns}, layout->strides, {1, padded_depth})))
      return std::nullopt;

    const Shape& scales = call.inputs[1].shape();
    const Shape whole = by_column ? Shape{columns, depth} : Shape{depth, columns};
    const auto matrix = [&](std::int64_t block_size) {
      return QuantizedMatrix{call, origins, depth, columns, by_column, block_size};
    };
    if (codes == whole &&
        (call.inputs[1].type.count() == 1 || scales == (by_column ? Shape{columns, 1} : Shape{columns})))
      return matrix(depth);
    if (codes.size() != 3 || codes[by_column ? 0 : 2] != columns) return std::nullopt;
    const std::int64_t block_size = codes[by_column ? 2 : 1];
    const std::int64_t blocks = (depth + block_size - 1) / block_size;
    if (scales != (by_column ? Shape{columns, blocks, 1} : Shape{blocks, 1, columns})) return std::nullopt;
    return matrix(block_size);
  }

  std::optional<Operand> multiply_integers(const Operand& rows, const QuantizedMatrix& matrix) {
    const std::optional<TypedNode> input = dequantizer_of(rows);
    const Call& weights = matrix.dequantize;
    if (!input || !is_8_bit_integer(weights.inputs[0].dtype()) || weights.inputs[0].rank() != 2 ||
        matrix.depth > most_integer_depth)
      return std::nullopt;
    const Operand zeros = zero_of(weights);
    const Call& left = input->calls.front();
    Call product = call_of("IntegerMatMul",
                           {left.inputs[0], weights.inputs[0], zero_of(left), reshaped(zeros, {zeros.type.count()})},
                           {{"transB", matrix.is_transposed ? 1 : 0}});
    if (!has_kernel_for(product)) return std::nullopt;
    return add_scaled(std::move(product), *input, weights, matrix.origins, {matrix.columns});
  }

  std::optional<Operand> multiply_reals(const Operand& rows, const QuantizedMatrix& matrix) {
    std::vector<Operand> inputs = matrix.dequantize.inputs;
    if (std::ranges::all_of(numbers_of(inputs[2]), [](double zero) { return zero == 0; })) inputs.pop_back();
    inputs.insert(inputs.begin(), rows);
    Call product = call_of("DequantizedMatMul", inputs,
                           {{"K", matrix.depth},
                            {"N", matrix.columns},
                            {"block_size", matrix.block_size},
                            {"transB", matrix.is_transposed ? 1 : 0}});
    if (rows.constant || !has_kernel_for(product)) return std::nullopt;
    Operand result = add(std::move(product));
    graph_.nodes.back().absorbed = matrix.origins;
    return result;
  }

  bool multiply_codes(const Call& call) {
    const bool is_gemm = call.is("Gemm");
    if (!is_floating(call.outputs[0].dtype()) || (is_gemm && call.attrs.flag("transA"))) return false;
    const std::optional<QuantizedMatrix> matrix = matrix_of(call.inputs[1], is_gemm && call.attrs.flag("transB"));
    std::optional<Operand> result = matrix ? multiply_integers(call.inputs[0], *matrix) : std::nullopt;
    if (matrix && !result) result = multiply_reals(call.inputs[0], *matrix);
    if (!result || !is_gemm) return result.has_value();
    const auto times = [&](const Operand& operand, std::string_view factor) {
      if (call.attrs.real(factor) == 1) return operand;
      return add("Mul", {operand, add("CastLike", {real(call.attrs.real(factor)), operand})});
    };
    result = times(*result, "alpha");
    if (call.has_input(2)) add("Add", {*result, times(call.inputs[2], "beta")});
    return true;
  }

  bool add_codes(const Call& sum) {
    const std::optional<TypedNode> a = dequantizer_of(sum.inputs[0]);
    const std::optional<TypedNode> b = dequantizer_of(sum.inputs[1]);
    if (!a || !b || sum.inputs[0].shape() != sum.inputs[1].shape()) return false;
    std::vector<Operand> inputs = a->calls.front().inputs;
    inputs.insert(inputs.end(), b->calls.front().inputs.begin(), b->calls.front().inputs.end());
    add("AddDequantized", inputs);
    graph_.nodes.back().absorbed = {a->origins.front(), b->origins.front()};
    return true;
  }

  // The call moves the codes, and they are dequantised afterwards.
  bool move_codes(Call call) {
    std::optional<TypedNode> input = dequantizer_of(call.inputs[0]);
    if (!input && call.is("Slice")) input = dequantizer_of(call.inputs[0], true);
    if (!input || (call.outputs[0].type.count() > call.inputs[0].type.count() && !call.is("MaxPool"))) return false;
    Call dequantize = input->calls.front();
    call.inputs[0] = dequantize.inputs[0];
    dequantize.inputs[0] = add(std::move(call));
    add(std::move(dequantize), input->origins.front());
    return true;
  }

  // Only the rows of a table that are looked up are dequantised.
  bool gather_rows(const Call& gather) {
    std::optional<TypedNode> table = writer_of(gather.inputs[0]);
    const bool has_blocks = table && table->calls.front().is("Reshape");
    if (has_blocks) table = writer_of(table->calls.front().inputs[0]);
    if (!table || !table->calls.front().is("Dequantize") || axis_of(gather) != 0) return false;
    Call dequantize = table->calls.front();
    const Operand codes = dequantize.inputs[0];
    if (!is_fixed(codes) || codes.rank() < 2 || codes.shape()[0] != gather.inputs[0].shape()[0]) return false;
    for (Operand& input : dequantize.inputs) {
      if (input.rank() == codes.rank() && input.shape()[0] == codes.shape()[0]) {
        input = add("Gather", {input, gather.inputs[1]});
      } else if (input.rank() == codes.rank()) {
        input = reshaped(input, Shape(input.shape().begin() + 1, input.shape().end()));
      }
    }
    const Operand rows = add(std::move(dequantize), table->origins.front());
    if (!has_blocks) return true;
    Shape shape(gather.inputs[1].rank(), 0);  // These sizes are kept.
    shape.insert(shape.end(), gather.inputs[0].shape().begin() + 1, gather.inputs[0].shape().end());
    add("Reshape", {rows, expander_.add_constant(Tensor::of({std::ssize(shape)}, shape))});
    return true;
  }

  // The codes from which `reals` come, if this Quantize would give them back.
  Operand same_codes(const Call& quantize, const Operand& reals) const {
    const std::optional<TypedNode> input = dequantizer_of(reals);
    if (!input) return {};
    const Call& dequantize = input->calls.front();
    const auto agree = [&](std::size_t index) {
      return numbers_of(quantize.inputs[index]) == numbers_of(dequantize.inputs[index]);
    };
    return dequantize.inputs[0].dtype() == quantize.outputs[0].dtype() && agree(1) && agree(2) ? dequantize.inputs[0]
                                                                                               : Operand();
  }

  bool requantize(const Call& quantize) {
    if (!is_uniform(quantize)) return false;
    if (const Operand codes = same_codes(quantize, quantize.inputs[0])) {
      // A view that changes nothing.
      graph_.nodes.push_back({{call_of("Expand", {codes, expander_.add_constant(Tensor({DType::int64, {0}}))})},
                              node_.origins,
                              node_.device});
      return true;
    }
    const std::optional<TypedNode> joined = writer_of(quantize.inputs[0]);
    if (!joined || !joined->calls.front().is("Concat")) return false;
    Call concat = joined->calls.front();
    if (!std::ranges::all_of(concat.inputs, [&](const Operand& part) { return dequantizer_of(part).has_value(); }))
      return false;
    for (Operand& part : concat.inputs) {
      const Operand codes = same_codes(quantize, part);
      part = codes ? codes : add("Quantize", {part, quantize.inputs[1], quantize.inputs[2]}, quantize.attrs);
    }
    add(std::move(concat), joined->origins.front());
    return true;
  }

  // Elementwise nodes that compute a value from one tensor of 8-bit codes, and from fixed numbers.
  struct CodeFunction {
    Operand codes;
    std::map<int, TypedNode> nodes;  // By their place in the graph.
  };

  bool collect(const Operand& value, CodeFunction& function) const {
    if (!value || value.constant) return !value || (value.type.count() == 1 && is_fixed(value));
    if (value.shape() != node_.calls.front().outputs[0].shape()) return false;
    const std::optional<TypedNode> node = writer_of(value);
    const bool is_looked_up = node && node->calls.front().is("LookUp");
    if (is_8_bit_integer(value.dtype()) && !is_looked_up) {
      if (!function.codes) function.codes = value;
      return function.codes.value == value.value;
    }
    if (!node || node->landing_storage || !(is_looked_up || node->calls.front().op->elementwise) ||
        (value.dtype() != DType::float32 && !is_looked_up) || function.nodes.size() == most_tabulated_nodes) {
      return false;
    }
    if (!function.nodes.emplace(writers_[value.value], *node).second) return true;
    const std::span inputs = node->calls.front().inputs;
    return std::ranges::all_of(inputs.first(is_looked_up ? 1 : inputs.size()),
                               [&](const Operand& in) { return collect(in, function); });
  }

  // A function from codes to codes, such as a quantised sigmoid, is worked out once for each code.
  bool tabulate(const Call& quantize) {
    CodeFunction function;
    if (!is_8_bit_integer(quantize.outputs[0].dtype()) || !is_uniform(quantize) ||
        !collect(quantize.inputs[0], function) || function.nodes.size() < 2) {
      return false;
    }
    const Tensor all({function.codes.dtype(), {256}});
    std::ranges::generate_n(all.data(), 256, [code = 0]() mutable { return static_cast<std::byte>(code++); });
    std::map<ValueId, Operand> tables{{function.codes.value, expander_.add_constant(all)}};
    if (!has_kernel_for(call_of("LookUp", {function.codes, tables.begin()->second}))) return false;
    const auto table_of = [&](Call call) {
      const bool is_looked_up = call.is("LookUp");
      for (Operand& input : std::span(call.inputs).first(is_looked_up ? 1 : call.inputs.size()))
        input = tables.contains(input.value) ? tables[input.value] : reshaped(input, {});
      return add(std::move(call));
    };
    std::vector<int> absorbed;
    for (const auto& [place, node] : function.nodes) {
      tables[node.calls.front().outputs[0].value] = table_of(node.calls.front());
      absorbed.push_back(node.origins.front());
      absorbed.insert(absorbed.end(), node.absorbed.begin(), node.absorbed.end());
    }
    add("LookUp", {function.codes, table_of(quantize)});
    graph_.nodes.back().absorbed = std::move(absorbed);
    return true;
  }

  TypedGraph& graph_;
  const Folding& folding_;
  Expander expander_;
  TypedNode node_;            // The one that is being rewritten.
  std::vector<int> writers_;  // For each value, its place among the nodes that are done.
  std::size_t noted_ = 0;
};

bool dequantizes(const TypedNode& node) { return node.calls.front().op->widens_weights; }

}  // namespace

void recognize_quantized(TypedGraph& graph, const Folding& folding) {
  if (std::ranges::any_of(graph.nodes, dequantizes)) QuantizedRewriter(graph, folding).run();
}

void delay_dequantization(TypedGraph& graph) {
  if (std::ranges::none_of(graph.nodes, dequantizes)) return;
  std::vector<TypedNode> nodes = std::exchange(graph.nodes, {});
  std::vector<int> delayed(graph.values.size(), no_node);  // For each value, the node that has yet to write it.
  const auto catch_up_on = [&](std::vector<ValueId> needed) {
    std::set<int> due;
    while (!needed.empty()) {
      const int writer = needed.back() == no_value ? no_node : delayed[needed.back()];
      needed.pop_back();
      if (writer == no_node || nodes[writer].calls.empty() || !due.insert(writer).second) continue;
      std::ranges::transform(nodes[writer].calls.front().inputs, std::back_inserter(needed), &Operand::value);
    }
    for (const int index : due) graph.nodes.push_back(std::exchange(nodes[index], {}));
  };
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const Call& call = nodes[index].calls.front();
    const auto is_delayed = [&](const Operand& input) { return input && delayed[input.value] != no_node; };
    const auto is_known = [&](const Operand& input) { return !input || input.constant || is_delayed(input); };
    const auto has_storage_id = [&](const Operand& output) { return output && graph.values[output.value].storage_id; };
    if (!nodes[index].landing_storage && (dequantizes(nodes[index]) || std::ranges::any_of(call.inputs, is_delayed)) &&
        std::ranges::all_of(call.inputs, is_known) && std::ranges::none_of(call.outputs, has_storage_id)) {
      for (const Operand& output : call.outputs) {
        if (output) delayed[output.value] = index;
      }
      continue;
    }
    std::vector<ValueId> inputs;
    std::ranges::transform(call.inputs, std::back_inserter(inputs), &Operand::value);
    catch_up_on(std::move(inputs));
    graph.nodes.push_back(std::exchange(nodes[index], {}));
  }
  catch_up_on(graph.outputs);
}

}  // namespace tandem
