// Each file here is refused under a cap on memory and time, for the limit that it passes.

#include "formats/files/raw_bytes.h"
#include "tests/cli/model_files.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {
namespace {

void check_capped_refusal(const Words& words, const std::string& cause) {
  CHECK_THAT(complaint_of(1, words, {.capped = true}), ContainsSubstring(cause));
}

std::string times(std::size_t count, const std::string& text) {
  std::string all = text;
  while (all.size() < count * text.size()) all += all;
  return all.substr(0, count * text.size());
}

std::string list_constant(const std::string& name, const Shape& values) {
  return concat(R"({"name": ")", name, R"(", "dtype": "int64", "shape": [)", values.size(), R"(], "values": )", values,
                '}');
}

// Its output is "y".
std::string write_folding(const Scratch& scratch, const Words& constants, const std::string& nodes) {
  return write_model(scratch,
                     concat(R"("constants": [)", join(constants), R"(], "nodes": [)", nodes, R"(], "outputs": ["y"])"));
}

}  // namespace

TEST_CASE_METHOD(ModelFiles, "a file that is too long is not read", "[hostile]") {
  const auto check_grown = [&](const std::string& file, std::size_t bytes, const std::string& limit) {
    const std::string whole = read_text(at(file));
    std::filesystem::resize_file(at(file), bytes);  // With a hole, which takes no room.
    check_capped_refusal(command_for(file), limit);
    put(file, whole);
  };
  for (const char* file : {"graph.json", "tvm.json", "costs.json"})
    check_grown(file, (256 << 20) + 1, "268435456 bytes of JSON");
  for (const Use& use : uses()) check_grown(use.file, (std::size_t{1} << 40) + 1, "1099511627776 bytes in a file");
#ifdef TANDEM_WITH_ONNX
  for (const char* file : {"model.onnx", "x.pb"}) check_grown(file, std::size_t{1} << 31, "2147483647 bytes of ONNX");
#endif
  put("w.safetensors", little_endian(1 << 30, 8) + '{');
  check_grown("w.safetensors", std::size_t{1} << 31, "bytes of JSON");
}

TEST_CASE_METHOD(ModelFiles, "JSON that is too deep or has too many values is refused", "[hostile]") {
  for (const std::string file : {"graph.json", "tvm.json", "costs.json", "w.safetensors"}) {
    const std::string whole = read_text(at(file));
    const auto check = [&](const std::string& json, const std::string& cause) {
      put(file, (file == "w.safetensors" ? little_endian(json.size(), 8) : "") + json);
      check_capped_refusal(command_for(file), cause);
    };
    check(times(100'000, R"({"a":[)"), "nested more than 64 deep");
    if (file == "graph.json") check('[' + times(8'000'000, "0,") + "0]", "8000000 values");
    put(file, whole);
  }
}

TEST_CASE("a graph with too many nodes or too long a name is refused", "[hostile]") {
  const Scratch scratch;
  check_capped_refusal({"plan", write_model(scratch, R"("nodes": [)" + times(1'000'000, "[],") + "[]]")},
                       "1000000 nodes");
  const auto named = [&](std::size_t length) {
    return write_folding(
        scratch, {list_constant("c", {1})},
        concat(R"({"op": "Abs", "inputs": ["c"], "outputs": ["y"], "name": ")", times(length, "n"), "\"}"));
  };
  result_of({"plan", named(16'384)});
  check_capped_refusal({"plan", named(16'385)}, "16384 bytes in a name");
}

TEST_CASE_METHOD(ModelFiles, "no file gives a tensor too many axes or bytes", "[hostile]") {
  using namespace std::string_literals;
  const std::vector<std::pair<Shape, std::string>> shapes{{Shape(65, 1), "limit of 64 axes"},
                                                          {{(1LL << 38) + 1}, "limit of 1099511627776 bytes"},
                                                          {{1LL << 32, 1LL << 32}, "limit of 1099511627776 bytes"}};
  for (const auto& [shape, cause] : shapes) {
    const std::string list = to_string(shape);
    const std::string sizes = list.substr(1, list.size() - 2);
    const auto check = [&](const std::string& file, const std::string& content) {
      CAPTURE(file, list);
      const std::string whole = read_text(at(file));
      put(file, content);
      check_capped_refusal(command_for(file), cause);
      put(file, whole);
    };
    check("graph.json", replaced(read_text(at("graph.json")), "[2]", list));
    check("tvm.json", replaced(read_text(at("tvm.json")), "[[2]", '[' + list));
    const std::string entry = concat(R"({"w": {"dtype": "F32", "data_offsets": [0, 0], "shape": )", list, "}}");
    check("w.safetensors", little_endian(entry.size(), 8) + entry);
    const std::string header = concat("{'descr': '<f4', 'fortran_order': True, 'shape': (", sizes, ",)}");
    check("x.npy", "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header);
    std::string record = little_endian(shape.size(), 4) + "\2\x20\1\0"s;
    for (const std::int64_t size : shape) record += tvm_number(size);
    check("tvm.params", replaced(read_text(at("tvm.params")), "\1\0\0\0\2\x20\1\0"s + tvm_number(2), record));
#ifdef TANDEM_WITH_ONNX
    check("model.onnx", onnx_bytes(concat("(float[2] x) => (float[2] y) <float", list, " w = {1}> { y = Add(x, w) }")));
#endif
    const std::string free = put(
        "free.json", replaced(read_text(at("graph.json")), "[2]", '[' + times(shape.size() - 1, "null,") + "null]"));
    CHECK_THAT(call({"bench", free, "--shape", "x=" + sizes}, {.capped = true}).err, ContainsSubstring(cause));
  }
}

TEST_CASE_METHOD(ModelFiles, "sizes within the limits are not believed without the data", "[hostile]") {
  using namespace std::string_literals;
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (10000000000,)}";
  put("x.npy", "\x93NUMPY\1\0"s + little_endian(header.size(), 2) + header);
  check_capped_refusal(command_for("x.npy"), "truncated");
  check_capped_refusal(
      {"plan", write_folding(*this, {R"({"name": "y", "dtype": "int8", "shape": [10000000000], "values": [1]})"}, "")},
      "1 values, but the shape [10000000000]");

  const std::string twins = R"({"a": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]},
                                "b": {"dtype": "U8", "shape": [2], "data_offsets": [1, 3]}})";
  put("w.safetensors", little_endian(twins.size(), 8) + twins + "123");
  check_capped_refusal({"plan", at("graph.json")}, "\"a\" and \"b\" overlap");
}

TEST_CASE("a small graph cannot fold into vast constants, or for long", "[hostile]") {
  const Scratch scratch;
  const Words constants{list_constant("zero", {0}),
                        list_constant("one", {1}),
                        list_constant("vast", {1LL << 33}),
                        list_constant("all_allowed", {1LL << 29}),
                        list_constant("square", {4096, 4096}),
                        list_constant("line", {1, 1, 1 << 20})};
  const auto node = [](const std::string& name, const std::string& op, const std::string& inputs,
                       const std::string& attrs = "") {
    return concat(R"({"name": ")", name, R"(", "op": ")", op, R"(", "inputs": [)", inputs, R"(], "attrs": {)", attrs,
                  "}}");
  };
  const auto check = [&](const Words& nodes, const std::string& cause) {
    CAPTURE(nodes);
    check_capped_refusal({"plan", write_folding(scratch, constants, join(nodes))}, cause);
  };
  const std::string square = node("a", "ConstantOfShape", R"("square")");
  for (const Words& nodes : std::vector<Words>{{node("y", "ConstantOfShape", R"("vast")")},
                                               {node("y", "Expand", R"("one", "vast")")},
                                               {node("y", "Tile", R"("one", "vast")")},
                                               {node("y", "Range", R"("zero", "vast", "one")")},
                                               {square, node("y", "ConstantOfShape", R"("all_allowed")")}}) {
    check(nodes, "bytes of constants to make before a run");
  }
  check({square, node("y", "MatMul", R"("a", "a")")}, "operations on constants");
  check({node("a", "ConstantOfShape", R"("line")"), node("y", "MaxPool", R"("a")", R"("kernel_shape": [500000])")},
        "operations on constants");
}

TEST_CASE("what is folded earns a graph no more folding", "[hostile]") {
  const Scratch scratch;
  Words nodes{R"({"name": "0", "op": "ConstantOfShape", "inputs": ["mega"]})"};
  for (int view = 1; view <= 2000; ++view)
    nodes.push_back(concat(R"({"name": ")", view, R"(", "op": "Flatten", "inputs": ["0"]})"));
  Words outputs{R"("y")"};
  for (int view = 1; view <= 2000; ++view) outputs.push_back(concat('"', view, '"'));
  nodes.emplace_back(R"({"name": "size", "op": "Shape", "inputs": ["x"]},
                        {"name": "y", "op": "ConstantOfShape", "inputs": ["size"]})");
  const std::string model =
      write_model(scratch, concat(R"("inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]}], "constants": [)",
                                  list_constant("mega", {250'000}), R"(], "nodes": [)", join(nodes),
                                  R"(], "outputs": [)", join(outputs), ']'));
  check_capped_refusal({"plan", model, "--shape", "x=2000000000"}, "limit of 2147483712 bytes of constants");
}

TEST_CASE("a size in a request cannot get round the budget by being folded", "[hostile]") {
  const Scratch scratch;
  const std::string model = write_model(scratch, R"(
    "inputs": [{"name": "size", "dtype": "int64", "shape": [1]}],
    "nodes": [{"name": "zeros", "op": "ConstantOfShape", "inputs": ["size"]},
              {"name": "shares", "op": "LogSoftmax", "inputs": ["zeros"]},
              {"name": "y", "op": "ArgMax", "inputs": ["shares"]}], "outputs": ["y"])");
  const auto run_with = [&](std::int64_t size) {
    const std::string input = write_tensor(scratch, "size.npy", Tensor::of({1}, Shape{size}));
    return Words{"run", model, "--input", input, "--budget", "cpu=1MB"};
  };
  CHECK_THAT(result_of(run_with(1000)), ContainsSubstring("[0]"));
  check_capped_refusal(run_with(400'000'000), "the budget of 1000000 bytes on cpu:0 is too small");
}

TEST_CASE("a graph on too many devices is refused", "[hostile]") {
  const Scratch scratch;
  Words nodes;
  for (int node = 1; node <= 500; ++node) {
    nodes.push_back(concat(R"({"name": ")", node, R"(", "op": "Neg", "inputs": [")", node - 1,
                           R"("], "device_type": "cuda", "device_id": )", node, '}'));
  }
  const std::string model =
      write_model(scratch, concat(R"("inputs": [{"name": "0", "dtype": "float32", "shape": [1]}], "nodes": [)",
                                  join(nodes), R"(], "outputs": ["500"])"));
  check_capped_refusal({"plan", model}, "64 devices");
}

TEST_CASE("a long axis takes no memory to plan for", "[hostile]") {
  const Scratch scratch;
  const auto plan_chain = [&](const Shape& shape, const std::string& op, std::size_t inputs, const std::string& attrs) {
    Words nodes;
    for (int index = 0; index < 100; ++index) {
      nodes.push_back(concat(R"({"name": "x)", index + 1, R"(", "op": ")", op, R"(", "inputs": [)",
                             join(Words(inputs, concat("\"x", index, '"'))), R"(], "attrs": {)", attrs, "}}"));
    }
    const std::string members = concat(R"("inputs": [{"name": "x0", "dtype": "float32", "shape": )", shape,
                                       R"(}], "outputs": ["x100"], "nodes": [)", join(nodes), ']');
    CHECK_THAT(call({"plan", write_model(scratch, members), "--json"}, {.capped = true}).out,
               ContainsSubstring("x100"));
  };
  plan_chain({1, 8, 1 << 22, 1}, "AveragePool", 1, R"("kernel_shape": [2, 1])");
  plan_chain({1, 1, 1 << 22, 8}, "Attention", 3, "");
}

#ifdef TANDEM_WITH_ONNX

TEST_CASE("a small ONNX file cannot grow as it is parsed or inlined", "[hostile]") {
  const Scratch scratch;
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    check_capped_refusal({"plan", scratch.write("model.onnx", bytes)}, cause);
  };
  // Messages that are written end to end merge. This one is an empty function, field 25.
  const std::string sound = onnx_bytes("(float[1] x) => (float[1] y) { y = Abs(x) }");
  check(sound + times(8'000'000, {'\xca', '\1', '\0'}), "8000000 values");

  std::string branches = "y = Abs(x)";
  for (int depth = 0; depth < 25; ++depth)
    branches = "y = If<then_branch = g () => (float[1] y) {" + branches + "}>(x)";
  check(onnx_bytes("(float[1] x) => (float[1] y) {" + branches + '}'), "64 levels of nesting");

  const auto calls = [](int depth, bool twice, const std::string& last) {
    std::string text = "(float[1] x) => (float[1] y) { y = local.F0(x) }";
    for (int level = 0; level <= depth; ++level) {
      const std::string next = concat(" = local.F", level + 1);
      const std::string body = twice ? concat('t', next, "(a) b", next, "(t)") : concat('b', next, "(a)");
      text += concat(R"(<domain: "local", opset_import: ["": 18]> F)", level, " (a) => (b) {",
                     level < depth ? body : last, '}');
    }
    return onnx_bytes(text);
  };
  check(calls(70, false, "b = Abs(a)"), "64 levels of nesting");
  check(calls(40, true, "b = Constant<value = float[100000] {" + times(99'999, "1,") + "1}>()"),
        "bytes of inlined functions");
}

TEST_CASE_METHOD(ModelFiles, "ONNX tensors cannot multiply one file of external data", "[hostile]") {
  std::filesystem::resize_file(at("w.data"), 64 << 20);
  Words tensors;
  for (int index = 0; index < 100; ++index) {
    tensors.push_back(concat("float[16777216] w", index, R"( = ["location": ")", times(index, "./"), "w.data\"]"));
  }
  const std::string model =
      put("model.onnx", onnx_bytes(concat("() => (float[1] y) <", join(tensors), "> { y = Abs(w0) }")));
  check_capped_refusal({"plan", model}, "bytes of constants to make before a run");
}

#endif

TEST_CASE("a model in memory has the same limits", "[hostile]") {
  const std::string deep(100'000, '[');
  CHECK_THAT(error_from([&] { Model::from_memory(deep); }).cause(), ContainsSubstring("64 deep"));
  const std::string pointer = "version https://git-lfs.example/spec/v1\n";
  CHECK_THAT(error_from([&] { Model::from_memory(pointer); }).cause(), ContainsSubstring("Git LFS"));
}

}  // namespace tandem::test
