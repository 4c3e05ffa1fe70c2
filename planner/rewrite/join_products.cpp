#include "planner/rewrite/join_products.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// More would keep the results for many layers alive at once, as those of a decoder's attention to its encoder.
constexpr std::size_t most_joined = 4;

// So that each result's rows are as aligned as tensor cores need.
constexpr std::int64_t column_multiple = 8;

// Writes each row of the result from those of the parts. `sources` begins with the parts that are not zeros.
void write_side_by_side(std::span<const JoinedPart> parts, std::span<const Tensor> sources, std::span<std::byte> to) {
  for (std::size_t row = 0; !to.empty(); ++row) {
    auto source = sources.begin();
    for (const auto& [value, row_bytes] : parts) {
      if (value == no_value) {
        std::fill_n(to.begin(), row_bytes, std::byte{0});
      } else {
        std::copy_n(source++->data() + row * row_bytes, row_bytes, to.begin());
      }
      to = to.subspan(row_bytes);
    }
  }
}

bool is_in_blocks(const Call& call) { return call.is("com.microsoft.MatMulNBits"); }

// For MatMul, that is one past its last input.
std::size_t bias_slot(const Call& call) { return is_in_blocks(call) ? 5 : 2; }

bool has_plain_factors(const Call& call) {
  if (call.is("MatMul")) return call.inputs[1].rank() == 2;
  if (!call.is("Gemm")) return is_in_blocks(call);
  return !call.attrs.flag("transA") && call.attrs.real("alpha") == 1 && call.attrs.real("beta") == 1;
}

class ProductJoiner {
 public:
  ProductJoiner(TypedGraph& graph, const Targets& targets)
      : graph_(graph), targets_(targets), readers_(all_readers(graph)) {
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      for (const Operand& input : call_at(index).inputs) {
        if (input.constant) ++weight_reads_[{input.constant.data(), graph.nodes[index].device}];
      }
    }
  }

  bool run() {
    const std::vector<Family> families = find_families();
    // A weight that anything else reads would be stored twice. Layers may share all of theirs, though.
    std::map<std::vector<WeightKey>, int> uses;
    for (const Family& family : families) ++uses[weights_of(family)];
    std::multimap<int, TypedNode> added;
    for (const Family& family : families) {
      const std::vector<WeightKey> weights = weights_of(family);
      const auto is_its_own = [&](const WeightKey& weight) { return weight_reads_[weight] == uses[weights]; };
      if (!std::ranges::all_of(weights, is_its_own)) continue;
      for (TypedNode& node : join(family)) added.emplace(family.front().node, std::move(node));
    }
    if (added.empty()) return false;
    std::vector<TypedNode> nodes = std::exchange(graph_.nodes, {});
    auto next = added.begin();
    for (int index = 0; index < std::ssize(nodes); ++index) {
      for (; next != added.end() && next->first == index; ++next) graph_.nodes.push_back(std::move(next->second));
      if (!nodes[index].calls.empty()) graph_.nodes.push_back(std::move(nodes[index]));
    }
    return true;
  }

 private:
  struct Product {
    int node = no_node;
    int last = no_node;  // That node, or the one that adds its bias.
    Operand bias = {};
  };
  using Family = std::vector<Product>;
  using WeightKey = std::pair<const std::byte*, DeviceId>;

  const Call& call_at(int node) const { return graph_.nodes[node].calls.front(); }
  const Operand& result_of(int node) const { return call_at(node).outputs[0]; }
  std::int64_t columns_of(const Product& product) const { return result_of(product.node).shape().back(); }

  bool is_bias(const Operand& operand, const Product& product) const {
    const std::int64_t columns = columns_of(product);
    return is_fixed_constant(graph_, operand) && operand.type.count() == columns && operand.shape().back() == columns &&
           operand.rank() <= result_of(product.node).rank();
  }

  std::optional<Product> product_at(int index) const {
    const Call& call = call_at(index);
    const DeviceId device = graph_.nodes[index].device;
    if (!has_plain_factors(call) || call.inputs[0].constant || !is_floating(call.outputs[0].dtype()) ||
        !targets_(device).counts_launches())
      return std::nullopt;
    const auto is_fixed = [&](const Operand& input) {
      return !input || (is_fixed_constant(graph_, input) && input.type.count() > 0);
    };
    Product product{index, index};
    if (!std::all_of(call.inputs.begin() + 1, call.inputs.end(), is_fixed) ||
        columns_of(product) % column_multiple != 0)
      return std::nullopt;
    const auto is_beside = [&](int reader) { return reader != no_node && graph_.nodes[reader].device == device; };
    const std::vector<int>& readers = readers_[call.outputs[0].value];
    if (call.has_input(bias_slot(call))) {
      product.bias = call.inputs[bias_slot(call)];
      if (!is_bias(product.bias, product)) return std::nullopt;
    } else if (readers.size() == 1 && is_beside(readers[0]) && call_at(readers[0]).is("Add")) {
      for (const Operand& addend : call_at(readers[0]).inputs) {
        if (is_bias(addend, product)) product = {index, readers[0], addend};
      }
    }
    // A result that leaves the device must be dense, which would cost the launch that is saved.
    const ValueId result = result_of(product.last).value;
    if (graph_.values[result].storage_id || graph_.values[call.outputs[0].value].storage_id ||
        !std::ranges::all_of(readers_[result], is_beside))
      return std::nullopt;
    return product;
  }

  // Equal for products that can be one.
  Fingerprint kind_of(const Product& product) const {
    const Call& call = call_at(product.node);
    Attributes attrs = call.attrs;
    attrs.set("N", std::int64_t{0});
    Fingerprint kind = Fingerprint::of(graph_.nodes[product.node].device, call.op, attrs, call.inputs[0].value);
    for (std::size_t slot = 1; slot < bias_slot(call); ++slot) {
      if (call.has_input(slot)) kind << slot << call.inputs[slot].dtype();
    }
    return kind;
  }

  std::vector<Family> find_families() const {
    std::vector<Family> families;
    std::map<std::string, std::size_t> latest;  // Of each kind.
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const std::optional<Product> product = product_at(index);
      if (!product) continue;
      const auto clashes = [&](const Product& other) {
        return product->bias && other.bias && product->bias.dtype() != other.bias.dtype();
      };
      const auto [place, is_new] = latest.try_emplace(kind_of(*product).bytes());
      if (is_new || families[place->second].size() == most_joined ||
          std::ranges::any_of(families[place->second], clashes)) {
        place->second = families.size();
        families.emplace_back();
      }
      families[place->second].push_back(*product);
    }
    std::erase_if(families, [](const Family& family) { return family.size() < 2; });
    return families;
  }

  std::vector<WeightKey> weights_of(const Family& family) const {
    std::vector<WeightKey> weights;
    for (const Product& product : family)
      weights.emplace_back(call_at(product.node).inputs[1].constant.data(), graph_.nodes[product.node].device);
    return weights;
  }

  // One operand of each product, or none for zeros, becomes a constant of this shape with the columns on this axis.
  Operand join_constants(const Family& family, const std::vector<Operand>& operands, const Shape& shape, int axis) {
    const Operand& first = *std::ranges::find_if(operands, &Operand::operator bool);
    const TensorType type{first.dtype(), shape};
    const std::size_t column_bytes = size_of(type.dtype) * row_major(shape)[axis];
    std::vector<JoinedPart> parts;
    std::vector<Tensor> sources;
    for (std::size_t index = 0; index < family.size(); ++index) {
      parts.push_back({operands[index].value, column_bytes * columns_of(family[index])});
      if (operands[index]) sources.push_back(operands[index].constant);
    }
    // It claims to be on the device, so that asking for its elements is an error.
    Tensor joined(type, first.constant.data(), {}, graph_.nodes[family.front().node].device);
    if (Fingerprint::is_small(joined)) {
      joined = Tensor(type);
      write_side_by_side(parts, sources, {joined.data(), joined.bytes()});
    }
    const Operand operand = add_value(graph_, type, first, joined);
    graph_.values.back().parts = std::move(parts);
    return operand;
  }

  // Without its bias.
  Call join_calls(const Family& family, std::int64_t columns) {
    Call call = call_at(family.front().node);
    call.inputs.resize(bias_slot(call));
    const bool columns_last = call.is("MatMul") || (call.is("Gemm") && !call.attrs.flag("transB"));
    for (std::size_t slot = 1; slot < call.inputs.size(); ++slot) {
      if (!call.inputs[slot]) continue;
      std::vector<Operand> operands;
      for (const Product& product : family) operands.push_back(call_at(product.node).inputs[slot]);
      const std::int64_t depth = operands.front().type.count() / columns_of(family.front());
      call.inputs[slot] = columns_last ? join_constants(family, operands, {depth, columns}, 1)
                                       : join_constants(family, operands, {columns, depth}, 0);
    }
    if (is_in_blocks(call)) call.attrs.set("N", columns);
    TensorType type = call.outputs[0].type;
    type.shape.back() = columns;
    call.outputs = {add_value(graph_, type, call.outputs[0])};
    return call;
  }

  // The operator's own rule would refuse weights of another type than the rows, which the precision passes leave.
  void trace(const Call& call, const Target& target) const {
    const auto facts = [&target, columns = call.outputs[0].shape().back()](const Group& calls) {
      Call again = calls.front();
      Shape& shape = again.outputs[0].type.shape = again.inputs[0].shape();
      shape.back() = columns;
      return Facts{shape, Fingerprint::of(!again.op->decompose || target.keeps_whole(again))};
    };
    graph_.tracer->trace({.key = Fingerprint::of("joined", &target), .sees_outputs = false, .sees_weights = false},
                         {&call, 1}, facts({call}), facts);
  }

  // The nodes that replace the family's, which are emptied. None if its device has no kernel for the whole.
  std::vector<TypedNode> join(const Family& family) {
    Ints widths;
    std::vector<Operand> biases;
    std::vector<Operand> results;
    for (const Product& product : family) {
      widths.push_back(columns_of(product));
      biases.push_back(product.bias);
      results.push_back(result_of(product.last));
    }
    const std::int64_t columns = std::reduce(widths.begin(), widths.end());
    const TypedNode& first = graph_.nodes[family.front().node];
    std::vector<TypedNode> nodes{{{join_calls(family, columns)}, first.origins, first.device}};
    const auto append = [&](std::string_view name, const Attributes& attrs, const Operand& second, auto outputs) {
      const Operator* op = find_operator(name);
      const Call call{
          op, complete_attributes(*op, attrs), {nodes.back().calls[0].outputs[0], second}, std::move(outputs)};
      nodes.push_back({{call}, first.origins, first.device});
    };
    if (std::ranges::any_of(biases, &Operand::operator bool)) {
      const Operand bias = join_constants(family, biases, {columns}, 0);
      if (Call& call = nodes[0].calls[0]; call.is("MatMul")) {
        append("Add", {}, bias, std::vector{add_value(graph_, call.outputs[0].type, call.outputs[0])});
      } else {
        call.inputs.push_back(bias);
      }
    }
    const Tensor sizes = Tensor::of({std::ssize(widths)}, widths);
    append("Split", {{"axis", -1}}, add_value(graph_, sizes.type(), results[0], sizes), results);

    const Call& call = nodes[0].calls[0];
    if (graph_.tracer) trace(call, targets_(first.device));
    if (call.op->decompose && !targets_(first.device).keeps_whole(call)) return {};
    for (const Product& product : family) {
      for (const int index : {product.node, product.last}) {
        TypedNode& replaced = graph_.nodes[index];
        nodes[0].absorbed.push_back(replaced.origins.front());
        nodes[0].absorbed.insert(nodes[0].absorbed.end(), replaced.absorbed.begin(), replaced.absorbed.end());
        replaced.calls.clear();
      }
    }
    return nodes;
  }

  TypedGraph& graph_;
  const Targets& targets_;
  std::vector<std::vector<int>> readers_;  // For each value. The caller is no_node.
  std::map<WeightKey, int> weight_reads_;
};

}  // namespace

bool join_products(TypedGraph& graph, const Targets& targets) {
  const auto counts_launches = [&](const TypedNode& node) { return targets(node.device).counts_launches(); };
  return std::ranges::any_of(graph.nodes, counts_launches) && ProductJoiner(graph, targets).run();
}

Packed from_parts(Packed packing, const TypedGraph& graph) {
  const auto is_joined = [&](ValueId source) { return !graph.values[source].parts.empty(); };
  if (std::ranges::none_of(packing.sources, is_joined)) return packing;
  std::vector<std::pair<TensorType, std::vector<JoinedPart>>> wholes;
  for (const ValueId source : std::exchange(packing.sources, {})) {
    const TypedValue& value = graph.values[source];
    wholes.emplace_back(value.operand.type, value.parts);
    if (value.parts.empty()) packing.sources.push_back(source);
    packing.form += concat("; ", value.operand.type, " from");
    for (const auto& [part, row_bytes] : value.parts) {
      packing.form += concat(' ', row_bytes, part == no_value ? " zeros" : " bytes");
      if (part != no_value) packing.sources.push_back(part);
    }
  }
  packing.fill = [wholes, fill = std::move(packing.fill)](std::span<const Tensor> sources, std::byte* packed) {
    if (!fill) return write_side_by_side(wholes[0].second, sources, {packed, wholes[0].first.bytes()});
    std::vector<Tensor> tensors;
    for (const auto& [type, parts] : wholes) {
      const Tensor& whole = tensors.emplace_back(parts.empty() ? sources.front() : Tensor(type));
      if (!parts.empty()) write_side_by_side(parts, sources, {whole.data(), whole.bytes()});
      const auto zeros = static_cast<std::size_t>(std::ranges::count(parts, no_value, &JoinedPart::value));
      sources = sources.subspan(parts.empty() ? 1 : parts.size() - zeros);
    }
    fill(tensors, packed);
  };
  return packing;
}

}  // namespace tandem
