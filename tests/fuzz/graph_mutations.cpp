#include "tests/fuzz/graph_mutations.h"

#include <array>

#include "base/text.h"
#include "graph/operator.h"
#include "tests/fuzz/seeds.h"

namespace tandem::fuzz {
namespace {

constexpr std::array dtype_names{"float32", "float32", "float16", "bfloat16", "float64", "bool",   "int8",  "int16",
                                 "int32",   "int64",   "int64",   "uint8",    "uint16",  "uint32", "uint64"};
constexpr std::array device_names{"cpu", "cuda", "cuda:1", "sim", "sim:1"};
constexpr std::int64_t most_values = 64;

// The texts that attributes take, by the attribute's name.
const Document& attribute_words() {
  static const Document words = Document::parse(R"({
    "approximate": ["none", "tanh"],
    "auto_pad": ["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"],
    "coordinate_transformation_mode": ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"],
    "equation": ["ii", "ii->i", "...i->...", "ij,jk", "...ij,...kj->...ik", "i,j", "bij,bjk->kb", "ij,jk,kl", "iij,j"],
    "keep_aspect_ratio_policy": ["stretch", "not_larger", "not_smaller"],
    "mode": ["constant", "reflect", "edge", "wrap", "DCR", "CRD", "nearest", "linear", "cubic"],
    "nearest_mode": ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
    "reduction": ["none", "add", "mul", "max", "min"]})");
  return words;
}

Document list_of(std::size_t length, const std::function<Document()>& item) {
  Document list = Document::array();
  while (list.size() < length) list.push_back(item());
  return list;
}

Document outputs_of(const Document& node) { return node.value("outputs", Document::array({node.at("name")})); }

// Nothing if there are too many to write out.
std::optional<std::size_t> value_count(const Document& tensor) {
  std::int64_t count = 1;
  for (const Document& size : tensor.at("shape")) {
    if (!size.is_number_integer() || size < 0 || __builtin_mul_overflow(count, size.get<std::int64_t>(), &count)) {
      return std::nullopt;
    }
  }
  return count <= most_values ? std::optional(count) : std::nullopt;
}

class GraphEditor {
 public:
  GraphEditor(Document& graph, Random& random) : graph_(graph), random_(random) {
    for (const char* key : {"inputs", "constants", "nodes"}) graph_.emplace(key, Document::array());
  }

  void change() {
    using Edit = GraphEditor;
    static constexpr std::array edits{&Edit::change_anything,
                                      &Edit::change_size,
                                      &Edit::change_size,
                                      &Edit::change_tensor,
                                      &Edit::change_tensor,
                                      &Edit::change_elements,
                                      &Edit::change_elements,
                                      &Edit::change_dtype,
                                      &Edit::set_attribute,
                                      &Edit::set_attribute,
                                      &Edit::change_attribute,
                                      &Edit::swap_operator,
                                      &Edit::add_node,
                                      &Edit::graft_seed,
                                      &Edit::rewire,
                                      &Edit::change_outputs,
                                      &Edit::make_constant,
                                      &Edit::make_input,
                                      &Edit::pin,
                                      &Edit::set_storage};
    (this->*pick(edits, random_))();
    fit_values();
  }

 private:
  Document& any_node() { return pick(graph_.at("nodes"), random_); }
  std::string fresh_name() { return concat('v', random_() % 10000); }

  Document& any_tensor() {
    const std::size_t inputs = graph_.at("inputs").size();
    const bool is_input = random_() % (inputs + graph_.at("constants").size() + 1) < inputs;
    return pick(graph_.at(is_input ? "inputs" : "constants"), random_);
  }

  Document any_computed() {
    const Document names = outputs_of(any_node());
    return pick(names, random_);
  }

  Document any_value() { return one_in(3, random_) ? any_tensor().at("name") : any_computed(); }

  Document any_element(const std::string& dtype) {
    if (dtype.find("float") != std::string::npos) return one_in(3, random_) ? any_real(random_) : Document(0.5);
    return dtype.ends_with("64") ? any_integer(random_) : random_() % 2;
  }

  Document new_constant(const std::string& dtype) {
    const Document shape = list_of(random_() % 2, [&] { return random_() % 5; });
    Document constant{{"name", fresh_name()}, {"dtype", dtype}, {"shape", shape}};
    constant["values"] = list_of(*value_count(constant), [&] { return any_element(dtype); });
    return constant;
  }

  Document any_input_for(const Operator& op, std::size_t index) {
    const bool decides_shape = std::ranges::count(op.shape_inputs, index) > 0;
    if (decides_shape ? one_in(6, random_) : !one_in(6, random_)) return any_value();
    graph_["constants"].push_back(new_constant(one_in(4, random_) ? pick(dtype_names, random_) : "int64"));
    return graph_["constants"].back()["name"];
  }

  Document any_attribute(const AttributeSpec& spec) {
    const std::size_t length = one_in(2, random_) ? 2 : random_() % 7;
    switch (spec.kind) {
      case AttributeKind::integer:
        return any_integer(random_);
      case AttributeKind::real:
        return any_real(random_);
      case AttributeKind::text:
        if (attribute_words().contains(spec.name)) return pick(attribute_words()[spec.name], random_);
        return pick(device_names, random_);
      case AttributeKind::integers:
        return list_of(length, [&] { return one_in(2, random_) ? 1 : any_integer(random_); });
      case AttributeKind::reals:
        return list_of(length, [&] { return any_real(random_); });
      default:
        return new_constant(pick(dtype_names, random_));
    }
  }

  static const Operator& operator_of(const Document& node) {
    if (const Operator* op = find_operator(node.at("op").get<std::string>())) return *op;
    throw std::out_of_range("there is no such operator");
  }

  // Gives the node any operator, and the inputs and attributes that this needs.
  void give_operator(Document& node) {
    const Operator& op = pick(operators(), random_);
    const std::size_t count = std::min<std::size_t>(op.inputs.max, op.inputs.min + random_() % 3);
    Document inputs = node.value("inputs", Document::array());
    while (inputs.size() > count) inputs.erase(count);
    while (inputs.size() < count) inputs.push_back(any_input_for(op, inputs.size()));
    node["op"] = op.name;
    node["inputs"] = inputs;
    node["attrs"] = Document::object();
    for (const AttributeSpec& spec : op.attributes) {
      if (spec.required) node["attrs"][spec.name] = any_attribute(spec);
    }
  }

  // Gives each constant as many values as its shape needs. One that needs too many becomes a ConstantOfShape.
  void fit_values() {
    for (Document& constant : graph_.at("constants")) {
      Document& values = constant["values"];
      const std::string dtype = constant.at("dtype");
      if (const std::optional<std::size_t> count = value_count(constant)) {
        while (values.size() > *count) values.erase(*count);
        while (values.size() < *count) values.push_back(values.empty() ? any_element(dtype) : Document(values.back()));
        if (values.is_null()) values = Document::array();
        continue;
      }
      const Document shape = constant["shape"];
      const std::string name = fresh_name();
      const Document one{{"dtype", dtype}, {"shape", {1}}, {"values", {1}}};
      graph_["nodes"].push_back(
          {{"name", constant["name"]}, {"op", "ConstantOfShape"}, {"inputs", {name}}, {"attrs", {{"value", one}}}});
      constant = {{"name", name}, {"dtype", "int64"}, {"shape", {shape.size()}}, {"values", shape}};
    }
  }

  void change_anything() { change_value(graph_, random_); }
  void change_size() { change_size_everywhere(graph_, random_); }
  void change_tensor() { change_value(any_tensor().at("shape"), random_); }
  void change_attribute() { change_value(any_node().at("attrs"), random_); }
  void swap_operator() { give_operator(any_node()); }

  void change_elements() {
    Document& constant = pick(graph_.at("constants"), random_);
    pick(constant.at("values"), random_) = any_element(constant.at("dtype"));
  }

  void change_dtype() {
    const Document old = any_tensor().at("dtype");
    const std::string fresh = pick(dtype_names, random_);
    for (const char* key : {"inputs", "constants"}) {
      for (Document& tensor : graph_.at(key)) {
        if (tensor.at("dtype") != old) continue;
        tensor["dtype"] = fresh;
        tensor.erase("values");
      }
    }
  }

  void set_attribute() {
    Document& node = any_node();
    const AttributeSpec& spec = pick(operator_of(node).attributes, random_);
    node["attrs"][spec.name] = any_attribute(spec);
  }

  void add_node() {
    Document node{{"name", fresh_name()}};
    give_operator(node);
    if (one_in(2, random_)) graph_.at("outputs").clear();
    graph_.at("outputs").push_back(node["name"]);
    graph_["nodes"].push_back(node);
  }

  // Adds a seed, which reads a value of this graph in place of its first input.
  void graft_seed() {
    static const std::vector<std::string> seeds = graph_seeds();
    Document seed = Document::parse(pick(seeds, random_));
    const Document joint = seed.at("inputs").at(0).at("name");
    const Document source = any_computed();
    const std::string prefix = fresh_name();
    const auto rename = [&](Document& name) {
      const auto old = name.get<std::string>();
      if (!old.empty()) name = name == joint ? source : Document(prefix + old);
    };
    seed["inputs"].erase(0);
    for (const char* key : {"inputs", "constants", "nodes"}) {
      for (Document& item : seed[key]) {
        rename(item.at("name"));
        for (const char* list : {"inputs", "outputs"}) {
          if (item.contains(list)) std::ranges::for_each(item[list], rename);
        }
        graph_[key].push_back(item);
      }
    }
    std::ranges::for_each(seed.at("outputs"), rename);
    graph_["outputs"] = seed["outputs"];
  }

  void rewire() {
    Document& node = any_node();
    const std::size_t index = random_() % (node.at("inputs").size() + 1);
    node["inputs"][index] = one_in(8, random_) ? Document("") : any_input_for(operator_of(node), index);
  }

  void change_outputs() {
    if (one_in(2, random_)) return graph_.at("outputs").push_back(any_value());
    Document& node = any_node();
    node["outputs"] = outputs_of(node);
    const std::string name = one_in(4, random_) ? "" : fresh_name();
    node["outputs"].push_back(name);
    if (!name.empty()) graph_.at("outputs").push_back(name);
  }

  void move_tensor(const char* from, const char* to) {
    Document& source = graph_.at(from);
    const std::size_t index = random_() % std::max<std::size_t>(source.size(), 1);
    source.at(index).erase("values");
    graph_.at(to).push_back(source[index]);
    source.erase(index);
  }

  void make_constant() { move_tensor("inputs", "constants"); }
  void make_input() { move_tensor("constants", "inputs"); }

  void pin() {
    (one_in(4, random_) ? graph_["fallback_device"] : any_node()["device_type"]) = pick(device_names, random_);
  }

  void set_storage() {
    do {
      Document& node = any_node();
      node["storage_id"] = list_of(outputs_of(node).size(), [&] { return random_() % 3; });
    } while (!one_in(3, random_));
  }

  Document& graph_;
  Random& random_;
};

constexpr std::array entry_columns{"shape", "dltype", "storage_id", "device_index"};

// Appends a node whose outputs are like an entry that it reads, and keeps the graph's lists in step.
void add_tvm_node(Document& graph, Random& random) {
  static constexpr std::array functions{"", "__nop", "__copy", "f", "g"};
  const std::string function = pick(functions, random);
  const std::size_t index = graph.at("nodes").size();
  const auto any_entry = [&] { return Document{random() % std::max<std::size_t>(index, 1), 0, 0}; };
  const bool is_call = function.size() == 1;
  const std::size_t outputs = is_call ? 1 + random() % 2 : 1;
  Document node{{"op", "tvm_op"},
                {"name", concat(one_in(2, random) ? 'p' : 'n', index)},
                {"inputs", list_of(is_call ? random() % 4 : 1, any_entry)},
                {"attrs", {{"func_name", function}, {"num_outputs", outputs}, {"flatten_data", random() % 2}}}};
  const Document source = node["inputs"].empty() ? Document(0) : node["inputs"][0][0];
  const std::size_t model = graph.at("node_row_ptr").at(source.get<std::size_t>());
  for (const std::string key : entry_columns) {
    if (!graph.at("attrs").contains(key)) continue;
    Document& column = graph["attrs"][key].at(1);
    for (std::size_t output = 0; output < outputs; ++output) {
      Document item = column.at(model);
      if (key == "storage_id" && function != "__nop") item = random() % (2 * column.size());
      if (key == "device_index" && function == "__copy") item = pick(column, random);
      column.push_back(item);
    }
  }
  if (function.empty()) {
    node = {{"op", "null"}, {"name", node["name"]}, {"inputs", Document::array()}};
    graph.at("arg_nodes").push_back(index);
  }
  graph["nodes"].push_back(node);
  graph["node_row_ptr"].push_back(graph["node_row_ptr"].back().get<std::size_t>() + outputs);
  if (one_in(2, random)) graph.at("heads").clear();
  graph.at("heads").push_back({index, random() % outputs, 0});
}

void change_tvm_graph(Document& graph, Random& random) {
  static constexpr std::array device_codes{1, 2, 12};
  const auto column = [&](const char* key) -> Document& { return graph.at("attrs").at(key).at(1); };
  switch (random() % 8) {
    case 0:
      return change_size_everywhere(graph, random);
    case 1:
      return change_value(column(pick(entry_columns, random)), random);
    case 2:
      return change_value(pick(graph.at("nodes"), random), random);
    case 3:
      pick(column("device_index"), random) = pick(device_codes, random);
      return;
    case 4:
      return change_value(graph, random);
    default:
      return add_tvm_node(graph, random);
  }
}

}  // namespace

std::optional<std::string> mutate_graph(std::string_view text, Random& random) {
  return after_changes(text, random, [](Document& graph, Random& source) { GraphEditor(graph, source).change(); });
}

std::optional<std::string> mutate_tvm_graph(std::string_view text, Random& random) {
  return after_changes(text, random, change_tvm_graph);
}

}  // namespace tandem::fuzz
