#include "formats/tvm/translate.h"

#include <sys/mman.h>

#include <numeric>
#include <set>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "formats/files/mapped_file.h"
#include "formats/tvm/weight_names.h"

namespace tandem::tvm {
namespace {

std::string first_and_count(const std::vector<std::string>& items) {
  return items.front() + (items.size() > 1 ? concat(", and ", items.size() - 1, " more") : "");
}

std::string as_option(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(concat(size));
  return join(sizes, "x");
}

// The storage ids that hold an output and nothing else. The caller's tensor can be that storage, which saves a copy.
std::set<std::int64_t> ids_of_lone_outputs(const GraphJson& graph) {
  std::map<std::int64_t, int> values;
  for (const GraphJson::Entry& entry : graph.entries) {
    if (!graph.nodes[entry.node].is_view()) ++values[entry.storage_id];
  }
  std::set<std::int64_t> ids;
  for (const int head : graph.heads) {
    if (const std::int64_t id = graph.entries[head].storage_id; values[id] == 1) ids.insert(id);
  }
  return ids;
}

// Stands for a weight that a plan can do without. Its zeros take addresses, but no memory.
Tensor absent_weight(const TensorType& type) {
  const std::size_t size = std::max<std::size_t>(type.bytes(), 1);
  void* zeros = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) throw system_failure("map", "check the graph's shapes");
  return {type, zeros, std::shared_ptr<void>(zeros, [size](void* mapped) { munmap(mapped, size); })};
}

// Before the translation writes each name out wherever it is used.
void limit_names(const GraphJson& graph) {
  std::uint64_t bytes = 0;
  const auto count = [&](const std::vector<int>& entries) {
    for (const int id : entries) bytes += graph.nodes[graph.entries[id].node].name.size();
  };
  for (const GraphJson::Node& node : graph.nodes) {
    count(node.inputs);
    count(node.outputs);
  }
  count(graph.heads);
  limits::used_name_bytes.require(bytes);
}

class Translator {
 public:
  Translator(const GraphJson& graph, const Weights& weights, const Translation& how)
      : graph_(graph),
        weights_(weights),
        how_(how),
        weight_names_(named_as_weights(graph, weights)),
        lone_outputs_(ids_of_lone_outputs(graph)),
        sources_(graph.entries.size()) {
    std::iota(sources_.begin(), sources_.end(), 0);
  }

  GraphBuilder run() && {
    for (const Node& node : graph_.nodes) {
      located([&] { return place_of(node); }, [&] { node.is_argument() ? add_argument(node) : add_node(node); });
    }
    for (const int head : graph_.heads) file_.outputs.push_back(name_of(head));
    if (how_.keeps_storage) check_storage();
    write_notes();
    return std::move(file_);
  }

 private:
  using Node = GraphJson::Node;

  static std::string place_of(const Node& node) { return concat("node ", quote(node.name)); }
  const GraphJson::Entry& entry(int id) const { return graph_.entries[id]; }
  const Node& writer_of(int id) const { return graph_.nodes[entry(id).node]; }

  std::string name_of(int id) const {
    const Node& node = writer_of(id);
    return node.outputs.size() == 1 ? node.name : concat(node.name, ':', id - node.outputs.front());
  }

  void add_argument(const Node& node) {
    const TensorType& type = entry(node.outputs.front()).type;
    if (const auto weight = weights_.find(node.name); weight != weights_.end()) {
      if (weight->second.type() != type) {
        throw Error({.cause = concat("the graph takes ", type, ", but the weight is ", weight->second.type()),
                     .mend = "use the weights that were saved from the same build as the graph"});
      }
      file_.constants.emplace_back(*weight);
    } else if (Tensor linked = how_.linked_weight(entry(node.outputs.front()))) {
      file_.constants.emplace_back(node.name, std::move(linked));
    } else if (!weight_names_.contains(node.name) || how_.inputs.contains(node.name)) {
      file_.inputs.push_back({node.name, type.dtype});
      for (const std::int64_t size : type.shape) file_.inputs.back().dims.push_back({size});
    } else if (how_.needs_weights) {
      throw Error({.cause = concat("this weight, of ", type, ", is missing"),
                   .mend = concat("give --params the file that was saved from the same build as the graph; or, if it "
                                  "is an input, say so with --shape ",
                                  printable(node.name), '=', as_option(type.shape))});
    } else {
      file_.constants.emplace_back(node.name, absent_weight(type));
    }
  }

  void add_node(const Node& node) {
    NodeSpec spec{node.name};
    for (const int input : node.inputs) spec.inputs.push_back(name_of(input));
    for (const int output : node.outputs) spec.outputs.push_back(name_of(output));
    if (node.is_copy()) {
      make_copy(node, spec);
    } else {
      spec.pin = pin_of(node);
      node.is_view() ? make_view(node, spec) : make_call(node, spec);
    }
    // An argument is not in the arena, and so neither is a view of one.
    if (how_.keeps_storage && !writer_of(sources_[node.outputs.front()]).is_argument()) {
      for (const int output : node.outputs) {
        const std::int64_t id = entry(output).storage_id;
        spec.storage_ids.push_back(lone_outputs_.contains(id) ? std::nullopt : std::optional(id));
      }
    }
    file_.nodes.push_back(std::move(spec));
  }

  std::optional<DeviceId> pin_of(const Node& node) {
    const std::optional<DeviceType> device = entry(node.outputs.front()).device;
    if (!device) return std::nullopt;
    for (const int output : node.outputs) {
      if (entry(output).device == device) continue;
      throw Error({.cause = concat("it writes to both ", *device, " and ", *entry(output).device),
                   .mend = "give all its outputs the device_index that its function was compiled for"});
    }
    for (const int input : node.inputs) {
      if (entry(input).device == device || !copied_.emplace(input, *device).second) continue;
      lacking_copies_.push_back(
          concat(quote(name_of(input)), " from ", *entry(input).device, " to ", *device, " for ", place_of(node)));
    }
    return DeviceId{*device};
  }

  // The one input and the one output, which differ at most in shape.
  std::pair<const GraphJson::Entry&, const GraphJson::Entry&> ends_of(const Node& node) const {
    if (node.inputs.size() != 1 || node.outputs.size() != 1) {
      throw Error({.code = ErrorCode::unsupported,
                   .cause = concat("a ", node.function, " must have one input and one output"),
                   .mend = "compile the model without assignments: Tandem keeps no state between runs"});
    }
    const GraphJson::Entry& from = entry(node.inputs.front());
    const GraphJson::Entry& to = entry(node.outputs.front());
    const bool fits = node.is_copy() ? from.type == to.type
                                     : from.type.dtype == to.type.dtype && from.type.count() == to.type.count();
    if (fits) return {from, to};
    throw Error({.cause = concat("a ", node.function, " cannot make ", to.type, " of ", from.type),
                 .mend = "correct its shape and dltype, or compile the model again"});
  }

  void make_copy(const Node& node, NodeSpec& spec) const {
    const auto [from, to] = ends_of(node);
    spec.op = to.device ? "Copy" : "Identity";
    if (to.device) spec.attrs = {{"from", to_string(*from.device)}, {"to", to_string(*to.device)}};
  }

  void make_view(const Node& node, NodeSpec& spec) {
    const auto [from, to] = ends_of(node);
    if (from.device != to.device) {
      throw Error({.cause = concat("it is a view on ", *to.device, " of memory on ", *from.device),
                   .mend = "give it its input's device_index, and add a __copy"});
    }
    sources_[node.outputs.front()] = sources_[node.inputs.front()];
    spec.op = "Reshape";
    spec.attrs = {{"allowzero", std::int64_t{1}}};
    spec.inputs.push_back(node.name + " (shape)");
    file_.constants.emplace_back(spec.inputs.back(), Tensor::of({to.type.rank()}, to.type.shape));
  }

  void make_call(const Node& node, NodeSpec& spec) const {
    std::vector<TensorType> types;
    for (const int output : node.outputs) types.push_back(entry(output).type);
    const auto exactly = [](const std::vector<int>& list) {
      return Arity{static_cast<int>(list.size()), static_cast<int>(list.size())};
    };
    spec.own_operator =
        std::make_shared<Operator>(Operator{.name = "tvm_op",
                                            .inputs = exactly(node.inputs),
                                            .outputs = exactly(node.outputs),
                                            .infer = [types](const Call& /*call*/) { return types; },
                                            .own_kernel = how_.kernel_of(node, entry(node.outputs.front()).device)});
  }

  // TVM runs the nodes in file order, so a value must keep its storage until its last reader in that order.
  void check_storage() const {
    std::vector<std::size_t> last_use(graph_.entries.size());
    for (std::size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      for (const int input : node.inputs) last_use[sources_[input]] = std::max(last_use[sources_[input]], index);
      for (const int output : node.outputs) last_use[output] = node.is_argument() ? graph_.nodes.size() : index;
    }
    for (const int head : graph_.heads) last_use[sources_[head]] = graph_.nodes.size();

    std::map<std::int64_t, int> occupants;
    for (int id = 0; id < std::ssize(graph_.entries); ++id) {
      const auto refusal = [&](const std::string& problem) {
        return Error({.where = place_of(writer_of(id)),
                      .cause = concat("storage id ", entry(id).storage_id, ' ', problem),
                      .mend = "give it another storage id, or use --storage replan"});
      };
      if (entry(sources_[id]).storage_id != entry(id).storage_id) {
        throw refusal(concat("is not that of ", quote(name_of(sources_[id])), ", of which it is a view"));
      }
      if (sources_[id] != id) continue;
      const auto [occupant, is_first] = occupants.try_emplace(entry(id).storage_id, id);
      if (is_first) continue;
      const int earlier = std::exchange(occupant->second, id);
      if (writer_of(id).is_argument() || std::cmp_greater_equal(last_use[earlier], entry(id).node)) {
        throw refusal(concat("is also that of ", quote(name_of(earlier)), ", and both are needed at once"));
      }
    }
  }

  void write_notes() {
    if (!lacking_copies_.empty()) {
      file_.notes.push_back("the graph lacks a copy, which is inserted: " + first_and_count(lacking_copies_));
    }
    Weights unused = weights_;
    for (const auto& [name, tensor] : file_.constants) unused.erase(name);
    std::vector<std::string> names;
    for (const auto& [name, tensor] : unused) names.push_back(quote(name));
    if (!names.empty()) file_.notes.push_back("the graph does not take the weight " + first_and_count(names));
  }

  const GraphJson& graph_;
  const Weights& weights_;
  const Translation& how_;
  std::set<std::string> weight_names_;
  std::set<std::int64_t> lone_outputs_;
  GraphBuilder file_;
  std::vector<int> sources_;  // For each entry, the one that it is a view of, or itself.
  std::set<std::pair<int, DeviceType>> copied_;
  std::vector<std::string> lacking_copies_;
};

}  // namespace

GraphBuilder translate(const GraphJson& graph, const Weights& weights, const Translation& how) {
  limit_names(graph);
  return Translator(graph, weights, how).run();
}

}  // namespace tandem::tvm
