#include "formats/graph_file.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "formats/json_tensor.h"
#include "formats/model_file.h"
#include "tests/formats/support.h"

namespace tandem::test {
namespace {

const std::string clean = R"({
  "format": "tandem-graph", "version": 1, "opset": 21,
  "weights": "w.safetensors",
  "fallback_device": "sim:1",
  "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", 3, "?"]}],
  "constants": [{"name": "two", "dtype": "float32", "shape": [], "values": [2]}],
  "nodes": [
    {"name": "y", "op": "Mul", "inputs": ["back", "two"]},
    {"name": "leak", "op": "LeakyRelu", "inputs": ["x"], "attrs": {"alpha": 0.1},
     "device_type": "cuda", "device_id": 1, "storage_id": 0},
    {"name": "back", "op": "Copy", "inputs": ["leak"], "attrs": {"from": "cuda:1", "to": "cpu"}},
    {"name": "cut", "op": "Split", "inputs": ["float32"], "outputs": ["a", "b"],
     "attrs": {"axis": 0, "num_outputs": 2}, "storage_id": [null, 4]},
    {"name": "low", "op": "Clip", "inputs": ["a", "", "two"], "device_type": "cpu"}
  ],
  "outputs": ["y", "low"]
})";

const std::string as_saved = R"({
  "format": "tandem-graph", "version": 1, "opset": 27,
  "weights": "w",
  "fallback_device": "sim:1",
  "inputs": [
    {"name": "x", "dtype": "float32", "shape": ["batch", 3, "?"]}
  ],
  "nodes": [
    {"name": "leak", "op": "LeakyRelu", "inputs": ["x"], "attrs": {"alpha": 0.1}, "device_type": "cuda", )"
                             R"("device_id": 1, "storage_id": 0},
    {"name": "back", "op": "Copy", "inputs": ["leak"], "attrs": {"from": "cuda:1", "to": "cpu:0"}},
    {"name": "y", "op": "Mul", "inputs": ["back", "two"]},
    {"name": "cut", "op": "Split", "inputs": ["float32"], "outputs": ["a", "b"], "attrs": {"num_outputs": 2}, )"
                             R"("storage_id": [null, 4]},
    {"name": "low", "op": "Clip", "inputs": ["a", "", "two"], "device_type": "cpu"}
  ],
  "outputs": ["y", "low"]
}
)";

struct GraphFolder : Folder {
  GraphFolder() { put("w.safetensors", content_of(fixture("types.safetensors"))); }
  Graph load(const std::string& text) const { return load_graph(put("g.json", text)); }
};

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {0, 8}) bytes += static_cast<char>(unit >> (big_endian ? 8 - shift : shift));
  }
  return bytes;
}

Tensor constant(const std::string& dtype, const std::string& shape, const std::string& values) {
  return read_json_tensor(
      *Json::parse(concat(R"({"dtype":")", dtype, R"(","shape":)", shape, R"(,"values":)", values, '}')));
}

TEST_CASE_METHOD(GraphFolder, "declared outputs are matched by name, and written back if they name a size") {
  const auto declaring = [&](const std::string& entries) {
    return load(
        replaced(clean, R"("outputs": ["y", "low"])", R"("outputs": ["y", "low"], "declared_outputs": )" + entries));
  };
  const Graph graph = declaring(R"([{"name": "low", "shape": ["rows", null, 2]}, {"name": "leak", "shape": ["n"]},
                                    {"name": "y", "dtype": "float32"}])");
  CHECK(graph.declared_outputs.at(0).dtype == DType::float32);
  CHECK(graph.declared_outputs.at(1).dims == std::vector<Dim>{{-1, "rows"}, {}, {2}});
  CHECK(graph_file_text(graph, "w").ends_with(R"("outputs": ["y", "low"],
  "declared_outputs": [
    {"name": "low", "shape": ["rows", "?", 2]}
  ]
}
)"));
  check_refusal([&] { declaring(R"([{"name": "y"}, {"name": "y"}])"); }, {"declared_outputs[1]", "twice", "remove"});
}

TEST_CASE_METHOD(GraphFolder, "every part of a graph file reaches the graph, and is written back") {
  const Graph graph = load(clean);
  CHECK(graph.fallback_device == DeviceId{DeviceType::sim, 1});
  CHECK(graph.input_specs.at(0).dims == std::vector<Dim>{{-1, "batch"}, {3}, {}});
  CHECK(graph.nodes.at(0).pin == DeviceId{DeviceType::cuda, 1});
  CHECK(graph.nodes.at(0).attrs.real("alpha") == 0.1F);
  CHECK(value_named(graph, "b").storage_id == 4);
  check_same(value_named(graph, "two").constant, Tensor::of<float>({}, {2}));
  check_same(value_named(graph, "float32").constant, samples()[2]);
  CHECK(graph_file_text(graph, "w") == as_saved);

  save_graph(graph, path("saved.json"));
  CHECK(graph_file_text(load_graph(path("saved.json")), "w") == as_saved);
}

TEST_CASE_METHOD(GraphFolder, "other spellings give the same graph") {
  const std::vector<std::pair<std::string, std::string>> edits{
      {"{", "\xef\xbb\xbf{"},
      {"{\n", "// A note.\r\n{ /* Another. */\r\n"},
      {"\"version\": 1", R"("version": "1.0", "comment": {"any": ["thing"]})"},
      {"\"opset\": 21", "\"opset\": 2.7e1"},
      {"\"float32\", \"shape\": [\"batch\", 3, \"?\"]", R"("Float32", "shape": ["batch", " 3", -1], "comment": "")"},
      {"3, \"?\"", "3.0, null"},
      {"\"alpha\": 0.1", R"("comment": "why", "alpha": "+0.1")"},
      {"\"cuda\",", "\"GPU\","},
      {"\"cuda\",", "2,"},
      {"\"cuda\",", "\"2.0\","},
      {"\"cuda\", \"device_id\": 1", "\"cuda:1\""},
      {"\"to\": \"cpu\"", "\"to\": 1"},
      {"\"axis\": 0", "\"axis\": false"},
      {"\"storage_id\": 0", "\"storage_id\": [0]"},
      {"\"op\": \"Mul\"", R"("op": "Mul", "device_type": null, "outputs": ["y"], "attrs": {})"},
      {"w.safetensors", "./w.safetensors"},
  };
  for (const auto& [old_part, new_part] : edits) {
    CAPTURE(new_part);
    CHECK(graph_file_text(load(replaced(clean, old_part, new_part)), "w") == as_saved);
  }
}

TEST_CASE_METHOD(GraphFolder, "UTF-16 is read in either byte order, with or without a mark") {
  std::u16string text(clean.begin(), clean.end());
  text.replace(text.find(u"batch"), 5, u"é批😀");
  for (const bool big_endian : {false, true}) {
    for (const std::u16string mark : {u"", u"\ufeff"}) {
      CHECK(graph_file_text(load(utf16(mark + text, big_endian)), "w") == replaced(as_saved, "batch", "é批😀"));
    }
  }
  check_refusal([&] { load(utf16(text, false) + " "); }, {"g.json", "UTF-16 text is truncated", "as UTF-8"});
}

TEST_CASE_METHOD(GraphFolder, "a mistake in a graph file is named with its place and its mend") {
  struct Mistake {
    std::string old_part;
    std::string new_part;
    Refusal refusal;
  };
  using enum ErrorCode;
  const std::vector<Mistake> mistakes{
      {"tandem-graph", "other", {"g.json, line 2, format", "not a Tandem graph", "\"tandem-graph\""}},
      {"\"version\": 1", R"("version": 2, "new": 0)", {"version", "version 2 is newer", "upgrade", unsupported}},
      {"21", "20", {"line 2, opset", "opset 20", "21 to 27", unsupported}},
      {"21", "28", {"line 2, opset", "opset 28", "21 to 27", unsupported}},
      {"\"weights\"", "\"wieghts\"", {"line 3", "\"wieghts\" is unknown", "did you mean \"weights\""}},
      {"device_id", "deviceid", {"node \"leak\" (LeakyRelu), line 10", "unknown", "did you mean \"device_id\""}},
      {"alpha", "alfa", {"node \"leak\"", "no attribute \"alfa\"", "did you mean \"alpha\""}},
      {"0.1", "\"0,1\"", {"nodes[1].attrs.alpha", "it is \"0,1\"", "a number"}},
      {"0.1", "null", {"nodes[1].attrs.alpha", "it is null", "a number"}},
      {"0.1", "1e39", {"nodes[1].attrs.alpha", "it is 1e39", "range of float32"}},
      {"\"axis\": 0", "\"axis\": 0.5", {"attrs.axis", "it is 0.5", "integer"}},
      {"\"op\": \"Mul\", ", "", {"node \"y\", line 8, nodes[0]", "\"op\" is missing", "add it"}},
      {"Mul", "Mull", {"g.json", "Mull (node \"y\"; did you mean Mul?)", "replace", unsupported}},
      {"[\"x\"]", "\"x\"", {"nodes[1].inputs", "it is \"x\"", "a list"}},
      {"\"device_type\": \"cuda\", ", "", {"nodes[1].device_id", "no device_type", "add the type"}},
      {"\"cuda\",", "\"tpu\",", {"nodes[1].device_type", "\"tpu\" is not a kind of device", "cpu, cuda"}},
      {"\"cuda\",", "\"cuda:0\",", {"nodes[1].device_id", "contradicts", "once"}},
      {"\"cuda\",", "\"cpu\",", {"nodes[1].device_id", "does not exist", "cpu:0"}},
      {"\"to\": \"cpu\"", "\"to\": 7", {"attrs.to", "\"7\" is not a kind of device", "1, 2 or 12"}},
      {"\"storage_id\": 0", "\"storage_id\": -1", {"nodes[1].storage_id", "it is -1", "0 or more"}},
      {"\"float32\"", "\"flaot32\"", {"input \"x\", line 5, inputs[0].dtype", "not an element type", "\"float32\""}},
      {"3, \"?\"", "\"1,024\"", {"inputs[0].shape[1]", "it is \"1,024\"", "an integer"}},
      {"[2]", "[2, 3]", {"constant \"two\", line 6", "2 values, but the shape [] needs 1", "change"}},
      {"w.safe", "../w.safe", {"line 3, weights", "within the model's folder", "beside the model"}},
      {"w.safe", "/w.safe", {"line 3, weights", "within the model's folder", "beside the model"}},
      {"w.safe", "none.safe", {"none.safetensors", "No such file", "check the path", io}},
      {"\"opset\"", "\"version\"", {"g.json, line 2, column 51", "\"version\" appears twice", "remove one"}},
      {"\"low\"]", "\"low\", ]", {"line 16, column 25", "trailing comma", "remove it"}},
      {"1, \"opset", "1 \"opset", {"line 2, column 48", "not valid JSON", "correct"}},
      {"0.1", "NaN", {"line 9, column 77", "not valid JSON", "double quotes"}},
      {"\"low\"]\n}", "\"lo", {"line 16, column 23", "truncated", "again"}},
      {"]\n}", std::string("]\n}\0x", 5), {"line 17, column 2", "zero byte", "again"}},
      {"[2]", std::string(100000, '['), {"line 6", "nested more than 64 deep", "nest less"}},
      {clean, " \n", {"g.json", "empty", "again"}},
      {clean, "", {"g.json", "empty", "again"}},
      {clean, "<!DOCTYPE html>", {"g.json", "a web page", "the file itself"}},
      {clean, content_of(path("w.safetensors")), {"g.json", "a safetensors file", "\"weights\""}},
  };
  for (const Mistake& row : mistakes) {
    check_refusal([&] { load(replaced(clean, row.old_part, row.new_part)); }, row.refusal);
  }
}

TEST_CASE_METHOD(GraphFolder, "weights are found through a link that stays in the folder, or in the model's own") {
  std::filesystem::create_symlink("w.safetensors", path("link.safetensors"));
  check_same(value_named(load(replaced(clean, "w.safe", "link.safe")), "float32").constant, samples()[2]);

  const Folder snapshot;
  for (const char* name : {"g.json", "link.safetensors"})
    std::filesystem::create_symlink(path(name), snapshot.path(name));
  check_same(value_named(load_graph(snapshot.path("g.json")), "float32").constant, samples()[2]);
}

TEST_CASE("constants of every type reach the ends of their range, and no further") {
  struct Range {
    std::string least, most, beyond;
  };
  const std::vector<Range> ranges{
      {"-65504", "65504", "65520"},
      {"-3.4028235e38", "3.4028235e38", "3.5e38"},
      {"-1.7976931348623157e308", "1.7976931348623157e308", "\"2e308\""},
      {"-128", "127", "128"},
      {"-32768", "32767", "-32769"},
      {"-2147483648", "2147483647", "2147483648"},
      {"-9223372036854775808", "9223372036854775807", "9223372036854775808"},
      {"0", "255", "-1"},
      {"0", "65535", "65536"},
      {"0", "4294967295", "4294967296"},
      {"0", "18446744073709551615", "18446744073709551616"},
  };
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    const Tensor sample = samples().at(i + 1);
    const std::string dtype = to_string(sample.dtype());
    check_same(constant(dtype, "[2,3]", concat("[[0,1,2],[3.0,", ranges[i].least, ',', ranges[i].most, "]]")), sample);
    check_refusal([&] { constant(dtype, "[1]", concat('[', ranges[i].beyond, ']')); },
                  {"values[0]", "it is", "make it"});
  }
  check_same(constant("bool", "[2,3]", R"([false,true,1,"True",0,1.0])"), samples()[0]);
  check_refusal([] { constant("bool", "[]", "2"); }, {"values", "it is 2", "true or false"});
  std::uint16_t bits[] = {0x3f80, 0xff80};
  check_same(constant("bfloat16", "[2]", R"([1,"-Infinity"])"), Tensor({DType::bfloat16, {2}}, bits));
  check_refusal([] { constant("bfloat16", "[]", "3.4e38"); }, {"values", "3.4e+38", "range of bfloat16"});
  check_refusal([] { constant("int8", "[2,2]", "[[1],[2,3,4]]"); }, {"values[0]", "1 values", "change"});
}

TEST_CASE_METHOD(GraphFolder, "attributes survive a save bit for bit") {
  const Floats reals{INFINITY, -INFINITY, NAN, -0.0F, 1e-45F, 0.1F, 16777216.0F, 1e30F};
  std::vector<Tensor> tensors = samples();
  tensors.push_back(Tensor::of({8}, reals));
  GraphBuilder file{.nodes = {{"reals", "Constant", {}, {{"value_floats", reals}}}}, .outputs = {"reals"}};
  for (const Tensor& tensor : tensors)
    file.nodes.push_back({to_string(tensor.type()), "Constant", {}, {{"value", tensor}}});
  save_graph(file.build(), path("saved.json"));

  const Graph graph = load_graph(path("saved.json"));
  check_same(Tensor::of({8}, graph.nodes.at(0).attrs.reals("value_floats")), tensors.back());
  for (std::size_t i = 0; i < tensors.size(); ++i) check_same(graph.nodes.at(i + 1).attrs.tensor("value"), tensors[i]);
}

TEST_CASE_METHOD(GraphFolder, "no damaged graph file crashes the reader") {
  check_survives_damage(clean, path("g.json"), [&] { load_graph(path("g.json")); });
}

}  // namespace
}  // namespace tandem::test
