// A loaded model depends on no file, and holds a weight once.

#include <malloc.h>
#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>
#include <sys/resource.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <fstream>
#include <numeric>

#include "base/text.h"
#include "formats/files/private_file.h"
#include "formats/files/raw_bytes.h"
#include "formats/model_file.h"
#include "tests/onnx/cases.h"
#include "tests/support/harness.h"

namespace tandem::test::files_test {
namespace {

constexpr std::int64_t width = 512;
constexpr std::size_t layer_bytes = width * width * sizeof(float);

enum class Form { inline_onnx, external_onnx, compiled };

// A chain of products, each of which moves a row's elements on by one place, and then adds 1.
class Chain {
 public:
  Chain(Form form, int layers, bool is_fixed) : layers_(layers) {
    onnx::ModelProto model;
    model.set_ir_version(10);
    model.add_opset_import()->set_version(21);
    graph_ = model.mutable_graph();
    if (form != Form::inline_onnx) external_.open(scratch.path("model.data"), std::ios::binary);
    add_input(is_fixed);
    Floats shift(width * width);
    for (std::int64_t row = 0; row < width; ++row) shift[row * width + (row + 1) % width] = 1;
    add_weight("one", Tensor::of({width}, Floats(width, 1)));
    for (int layer = 0; layer < layers; ++layer) {
      add_weight(concat('w', layer), Tensor::of({width, width}, shift));
      add_node("MatMul", concat('x', layer), concat('w', layer), concat('p', layer));
      add_node("Add", concat('p', layer), "one", concat('x', layer + 1));
    }
    graph_->add_output()->set_name(concat('x', layers));
    external_.close();
    path = scratch.write("model.onnx", model.SerializeAsString());
    if (form != Form::compiled) return;
    save_graph(load_graph(path), scratch.path("model.json"));
    path = scratch.path("model.json");
  }

  void check(const Model& model, std::int64_t rows) const {
    Floats x(rows * width);
    std::iota(x.begin(), x.end(), 0.0F);
    Floats expected(x.size());
    for (std::int64_t i = 0; i < std::ssize(x); ++i) expected[i - i % width + (i + layers_) % width] = x[i] + layers_;
    const std::vector<Tensor> outputs = Session(model).run({{"x0", Tensor::of({rows, width}, x)}});
    CHECK(difference(outputs, {Tensor::of({rows, width}, expected)}, {0, 0}) == no_difference);
  }

  void spoil_files(const std::string& how) const {
    for (const auto& file : std::filesystem::directory_iterator(scratch.path(""))) {
      if (how == "overwrite") scratch.write(file.path().filename(), std::string(file.file_size(), '\x42'));
      if (how == "truncate") std::filesystem::resize_file(file, 0);
      if (how == "delete") std::filesystem::remove(file);
    }
  }

  Scratch scratch;
  std::string path;

 private:
  void add_input(bool is_fixed) {
    onnx::ValueInfoProto& input = *graph_->add_input();
    input.set_name("x0");
    auto& type = *input.mutable_type()->mutable_tensor_type();
    type.set_elem_type(onnx::TensorProto::FLOAT);
    type.mutable_shape()->add_dim()->set_dim_value(is_fixed ? 8 : -1);
    type.mutable_shape()->add_dim()->set_dim_value(width);
  }

  void add_weight(const std::string& name, const Tensor& tensor) {
    onnx::TensorProto& weight = *graph_->add_initializer();
    weight.set_name(name);
    weight.set_data_type(onnx::TensorProto::FLOAT);
    for (const std::int64_t size : tensor.shape()) weight.add_dims(size);
    if (!external_.is_open()) return weight.set_raw_data(std::string(bytes_of(tensor)));
    weight.set_data_location(onnx::TensorProto::EXTERNAL);
    const std::map<std::string, std::string> entries{{"location", "model.data"},
                                                     {"offset", std::to_string(external_.tellp())}};
    for (const auto& [key, value] : entries) {
      auto& entry = *weight.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    external_ << bytes_of(tensor);
  }

  void add_node(const std::string& op, const std::string& a, const std::string& b, const std::string& output) {
    onnx::NodeProto& node = *graph_->add_node();
    node.set_op_type(op);
    node.add_input(a);
    node.add_input(b);
    node.add_output(output);
  }

  int layers_;
  onnx::GraphProto* graph_ = nullptr;  // While the files are written.
  std::ofstream external_;
};

// While it lives, the process can write no file of a weight's size, as on a full or read-only disk.
class NoDisk {
 public:
  NoDisk() {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit small{layer_bytes / 2, before_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
  }
  NoDisk(const NoDisk&) = delete;
  ~NoDisk() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

Model load_without_disk(const std::string& path, const Options& options) {
  const NoDisk no_disk;
  return Model::load(path, options);
}

std::int64_t resident_bytes() {
  std::ifstream status("/proc/self/smaps_rollup");
  std::int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "Rss:") status >> kibibytes;
  }
  return kibibytes << 10;
}

TEST_CASE("what happens to its files after a load changes nothing", "[files]") {
  const Form form = GENERATE(Form::inline_onnx, Form::external_onnx, Form::compiled);
  const std::string how = GENERATE("overwrite", "truncate", "delete");
  const bool is_fixed = GENERATE(true, false);
  CAPTURE(form, how, is_fixed);
  const Chain chain(form, 4, is_fixed);
  const Options streaming{.device = sim0, .budgets = {{sim0, 3 * layer_bytes}}};
  const std::vector models{Model::load(chain.path), Model::load(chain.path, streaming),
                           load_without_disk(chain.path, {}), load_without_disk(chain.path, streaming)};
  chain.spoil_files(how);
  CHECK(read_text("/proc/self/maps").find(chain.scratch.path("")) == std::string::npos);
  for (const Model& model : models) {
    for (const std::int64_t rows : is_fixed ? Ints{8} : Ints{1, 64, 8}) chain.check(model, rows);
  }
}

TEST_CASE("large tensors within a model are read right wherever they lie, also from memory", "[files]") {
  // Around the size from which a tensor goes to the private file, in a branch's Constant and as an initializer.
  const std::int64_t count = GENERATE(4095, 4096, 4097, 300'001);
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  const Tensor tensor = Tensor::of({count}, values);
  onnx::ModelProto model;
  REQUIRE(onnx::OnnxParser::Parse(model, R"(<ir_version: 10, opset_import: ["" : 21]>
      g (bool flag) => (y, w) <float[1] w = {0}, float[1] large = {0}> {
        y = If (flag) <then_branch = a () => (p) { p = Constant <value = float[1] {0}> () },
                       else_branch = b () => (q) { q = Identity (large) }>
      })")
              .IsOK());
  const auto fill = [](onnx::TensorProto& proto, const Tensor& with) {
    proto.clear_float_data();
    proto.set_dims(0, with.count());
    proto.set_raw_data(std::string(bytes_of(with)));
  };
  const Tensor large = Tensor::of({width * width}, Floats(width * width, 7));
  onnx::GraphProto& graph = *model.mutable_graph();
  fill(*graph.mutable_initializer(0), tensor);
  fill(*graph.mutable_initializer(1), large);
  fill(*graph.mutable_node(0)->mutable_attribute(0)->mutable_g()->mutable_node(0)->mutable_attribute(0)->mutable_t(),
       tensor);

  const std::string bytes = model.SerializeAsString();
  Session session(Model::from_memory(bytes));
  for (const bool flag : {true, false}) {
    const std::vector<Tensor> outputs = session.run({{"flag", Tensor::of<bool>({}, {flag})}});
    CHECK(difference(outputs, {flag ? tensor : large, tensor}, {0, 0}) == no_difference);
  }
  for (const std::size_t kept : {bytes.size() / 2, bytes.size() - 1}) {
    CHECK(error_from([&] { Model::from_memory(bytes.substr(0, kept)); }).code() == ErrorCode::invalid_model);
  }
}

TEST_CASE("a plan does not read the cost file again", "[files]") {
  const Chain chain(Form::external_onnx, 1, true);
  const std::string costs = chain.scratch.write("costs.json", R"({"format": "tandem-costs", "version": 1,
      "devices": {"cpu": {"gflop_per_s": 0.001}}})");
  const Model model = Model::load(chain.path, {.costs = costs});
  chain.spoil_files(GENERATE("overwrite", "delete"));
  CHECK(model.plan().predicted_ms > 4000);  // 8 rows take 4.2 million operations.
  CHECK_FALSE(model.plan_html().empty());
}

TEST_CASE("a tensor from a file is the caller's own", "[files]") {
  const Scratch scratch;
  const Floats ones(width * width, 1);
  save_tensor(scratch.path("x.npy"), Tensor::of({width, width}, ones));
  const Tensor tensor = load_tensor(scratch.path("x.npy"));
  std::filesystem::resize_file(scratch.path("x.npy"), 0);
  CHECK((floats_of(tensor) == ones));
}

TEST_CASE("a weight that is packed does not stay in memory as it was", "[files]") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("a sanitizer keeps what is freed");
#endif
  const std::string page(layer_bytes, '\1');
  PrivateFile probe;
  probe.add(page);
  if (!probe.write()) SKIP("there is no disk for temporary files");
  constexpr int layers = 48;
  const Form form = GENERATE(Form::inline_onnx, Form::external_onnx, Form::compiled);
  const bool is_fixed = GENERATE(true, false);
  CAPTURE(form, is_fixed);
  const Chain chain(form, layers, is_fixed);
  malloc_trim(0);
  const std::int64_t before = resident_bytes();
  const Model model = Model::load(chain.path, {.threads = 1});
  chain.check(model, 8);
  CHECK(resident_bytes() - before < std::int64_t{layers * layer_bytes * 3 / 2});
}

}  // namespace
}  // namespace tandem::test::files_test
