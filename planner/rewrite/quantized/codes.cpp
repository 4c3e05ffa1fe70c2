// Sums, activations, pools, gathers, concatenations and views take codes, not reals.

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "base/narrow_types.h"
#include "graph/ops/axes.h"
#include "planner/rewrite/quantized/rewriter.h"

namespace tandem::quantized {
namespace {

// More than any activation takes.
constexpr std::size_t most_tabulated_nodes = 24;

class CodeRewriter final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  bool rewrite(const Call& call) override {
    if (call.is("Add")) return add_codes(call);
    if (call.is("Quantize")) return requantize(call) || tabulate(call);
    if (call.is("Gather") && gather_rows(call)) return true;
    return (call.op->view || call.is("MaxPool") || call.is("Gather")) && move_codes(call);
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

  bool keeps_first_columns(const Call& slice) const {
    const Strides strides = row_major(slice.inputs[0].shape());
    const std::optional<Layout> layout = slice.op->view(slice, 0, {strides});
    return std::ranges::all_of(slice.inputs | std::views::drop(1), [&](const Operand& in) { return is_fixed(in); }) &&
           layout && layout->offset == 0 && layout->strides == strides &&
           slice.outputs[0].shape()[0] == slice.inputs[0].shape()[0];
  }

  // Only the rows of a table that are looked up are dequantised.
  bool gather_rows(const Call& gather) {
    std::optional<TypedNode> table = writer_of(gather.inputs[0]);
    // A partial last block has been padded, and is cut off again.
    const std::optional<TypedNode> cut = table && table->calls.front().is("Slice") ? table : std::nullopt;
    const Operand whole = cut ? cut->calls.front().inputs[0] : gather.inputs[0];
    if (cut && (whole.rank() != 2 || !keeps_first_columns(cut->calls.front()))) return false;
    table = writer_of(whole);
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
    Operand rows = add(std::move(dequantize), table->origins.front());
    Shape shape(gather.inputs[1].rank(), 0);  // These sizes are kept.
    shape.insert(shape.end(), whole.shape().begin() + 1, whole.shape().end());
    if (has_blocks) rows = add("Reshape", {rows, list(shape)});
    if (cut) add("Slice", {rows, list({0}), list({gather.inputs[0].shape()[1]}), list({-1})});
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
};

}  // namespace

void rewrite_codes(TypedGraph& graph, const Folding& folding) { CodeRewriter(graph, folding).run(); }

}  // namespace tandem::quantized
