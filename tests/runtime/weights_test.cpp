// How weights are loaded: from a saved pack, on all threads, and without their originals.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <numeric>
#include <thread>

#include "formats/files/private_file.h"
#include "formats/files/raw_bytes.h"
#include "formats/model_file.h"
#include "runtime/compile/guessed_plan.h"
#include "runtime/execute/weights/weight_loader.h"
#include "runtime/measure/explain.h"
#include "tests/support/budgets.h"

namespace tandem::test::weights_test {
namespace {

constexpr std::int64_t channels = 32;

// A 3 x 3 convolution, whose weights have another form for other sizes and options.
Graph convolution(const Tensor& weights) {
  return GraphBuilder{.inputs = {{"x", DType::float32, {{1}, {channels}, {-1}, {-1}}}},
                      .constants = {{"w", weights}},
                      .nodes = {{"y", "Conv", {"x", "w"}}},
                      .outputs = {"y"}}
      .build();
}

Tensor convolve_by_hand(const Tensor& image, const Tensor& weights) {
  const Floats x = floats_of(image);
  const Floats w = floats_of(weights);
  const std::int64_t in = image.shape()[2];
  const std::int64_t out = in - 2;
  Floats y(channels * out * out);
  for (std::int64_t at = 0; at < std::ssize(y); ++at) {
    for (std::int64_t k = 0; k < channels * 9; ++k) {
      y[at] +=
          w[at / (out * out) * channels * 9 + k] * x[(k / 9 * in + at / out % out + k % 9 / 3) * in + at % out + k % 3];
    }
  }
  return Tensor::of({1, channels, out, out}, y);
}

Options for_side(std::int64_t side, Options options = {.threads = 1}) {
  options.shapes["x"] = {1, channels, side, side};
  return options;
}

struct SavedConvolution : Scratch {
  std::mt19937 random{1};
  const Tensor weights = random_floats({channels, channels, 3, 3}, random);
  const std::string file = path("model.json");
  std::vector<Weight> to_pack = weights_at_load(Compiler(convolution(weights), for_side(14)));

  SavedConvolution() { save_graph(convolution(weights), file); }

  double error_of(const Model& model, std::int64_t side, const Tensor& with) {
    const Tensor x = random_floats({1, channels, side, side}, random);
    return error_between(Session(model).run({{"x", x}})[0], convolve_by_hand(x, with));
  }
};

TEST_CASE("a load takes its weights from the pack, counts them, and then needs no file", "[weights]") {
  SavedConvolution saved;
  // Only a forged pack can show that it was used.
  const Tensor forged = random_floats(saved.weights.shape(), saved.random);
  for (Weight& weight : saved.to_pack) {
    weight.packing.fill = [forged, fill = weight.packing.fill](std::span<const Tensor> /*sources*/, std::byte* to) {
      fill({&forged, 1}, to);
    };
  }
  REQUIRE(save_pack(saved.file, saved.to_pack));
  const Model model = Model::load(saved.file, for_side(14));
  const Program budgeted(load_graph(saved.file), with_budget(for_side(14), host_device, 1 << 24), saved.file);
  CHECK(budgeted.counted_device(host_device)->used() == saved.to_pack.at(0).packing.bytes);

  for (const auto& file : std::filesystem::directory_iterator(saved.path(""))) std::filesystem::resize_file(file, 0);
  CHECK(read_text("/proc/self/maps").find(saved.path("")) == std::string::npos);
  CHECK(model.notes().empty());
  CHECK(saved.error_of(model, 14, forged) < 1e-4);
}

TEST_CASE("a pack gives way to other options, shapes and weights", "[weights]") {
  SavedConvolution saved;
  REQUIRE(save_pack(saved.file, saved.to_pack));
  const auto check = [&](std::int64_t side, const Options& options, const Tensor& weights) {
    const Model model = Model::load(saved.file, for_side(side, options));
    CHECK(saved.error_of(model, side, weights) < 1e-4);
    return model.notes().size();
  };
  CHECK(check(14, {.threads = 1}, saved.weights) == 0);
  CHECK(check(14, {.threads = 1, .compact_weights = true}, saved.weights) == 1);
  CHECK(check(3, {.threads = 1}, saved.weights) == 1);
  check(14, {.threads = 16}, saved.weights);
  const Tensor other = random_floats(saved.weights.shape(), saved.random);
  CHECK(check(14, {.threads = 1, .weights = {{"w", other}}}, other) == 1);
}

// Its packed form is `bytes` times the letter.
Weight letters(char letter, std::size_t bytes, const Tensor& source = Tensor::of<float>({1}, {0})) {
  const auto fill = [=](std::span<const Tensor> /*sources*/, std::byte* to) {
    std::fill_n(to, bytes, std::byte(letter));
  };
  return {{letter}, host_device, {source}, {.form = {letter}, .bytes = bytes, .fill = fill}};
}

TEST_CASE("no change to one byte of a pack gives a wrong weight", "[weights]") {
  const Scratch scratch;
  const std::string model = scratch.path("model");
  const std::vector weights{letters('a', 4), letters('b', 4)};
  REQUIRE(save_pack(model, weights));
  const std::string sound = read_text(pack_path(model));
  const auto weights_found = [&](const std::string& content) {
    std::filesystem::remove(pack_path(model));  // Truncating it would wait for the disk.
    scratch.write("model.tandem-pack", content);
    SavedPack pack(model);
    int found = 0;
    for (const Weight& weight : weights) {
      std::string bytes(4, ' ');
      if (!pack.read(weight, reinterpret_cast<std::byte*>(bytes.data()))) continue;
      REQUIRE(bytes == std::string(4, weight.name[0]));
      ++found;
    }
    REQUIRE(pack.note().has_value() == (found < 2));
    return found;
  };
  CHECK(weights_found(sound) == 2);
  for (std::size_t at = 0; at < sound.size(); ++at) {
    std::string damaged = sound;
    damaged[at] ^= 4;
    weights_found(damaged);
  }
}

TEST_CASE("a source's shape names a weight in a pack, unless its form ignores that", "[weights]") {
  const Scratch scratch;
  std::vector weights{letters('a', 4, Tensor::of<float>({2, 1}, {1, 2}))};
  weights[0].packing.ignores_shapes = GENERATE(false, true);
  REQUIRE(save_pack(scratch.path("model"), weights));
  weights[0].sources = {Tensor::of<float>({1, 2}, {1, 2})};
  std::vector<std::byte> packed(4);
  CHECK(SavedPack(scratch.path("model")).read(weights[0], packed.data()) == weights[0].packing.ignores_shapes);
}

TEST_CASE("a weight that may hold indices never comes from a pack", "[weights]") {
  const Scratch scratch;
  CHECK_FALSE(save_pack(scratch.path("model"), std::vector{letters('a', 4, Tensor::of<std::int32_t>({1}, {0}))}));
}

struct Loading {
  WeightStore store;
  std::shared_ptr<CountedDevice> host;

  explicit Loading(std::optional<std::size_t> budget = {})
      : host(std::make_shared<CountedDevice>(open_device(host_device, {}), budget)) {}

  std::vector<Memory> load(const std::vector<Weight>& weights) {
    return WeightLoader{store, {{host_device, host}}, "model", 2}.load(weights);
  }
};

constexpr std::size_t large = (3 << 20) + 100;

TEST_CASE("weights are packed side by side, and freed one by one", "[weights]") {
  std::vector weights{letters('a', large), letters('b', large), letters('c', 10)};
  std::atomic<int> begun = 0;
  std::atomic<int> met = 0;
  for (Weight& weight : std::span(weights).first(2)) {
    weight.packing.fill = [&, fill = weight.packing.fill](std::span<const Tensor> sources, std::byte* to) {
      ++begun;
      for (int wait = 0; wait < 20'000 && begun < 2; ++wait) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      met += begun == 2 ? 1 : 0;
      fill(sources, to);
    };
  }
  Loading loading;
  std::vector<Memory> loaded = loading.load(weights);
  CHECK(met == 2);
  CHECK(loading.load(weights) == loaded);
  CHECK(loading.host->used() == 2 * large + 10);
  loaded[0].reset();
  CHECK(loading.host->used() == large + 10);
  CHECK(std::cmp_equal(std::count(loaded[1].get(), loaded[1].get() + large, std::byte('b')), large));
}

TEST_CASE("a weight that fails on any thread fails the load, and leaves nothing", "[weights]") {
  std::vector weights{letters('a', large), letters('b', large)};
  Loading tight(2 * large - 1);
  CHECK(error_from([&] { tight.load(weights); }).code() == ErrorCode::out_of_memory);
  CHECK(tight.host->used() == 0);

  weights[1].packing.fill = [](std::span<const Tensor> /*sources*/, std::byte* /*to*/) {
    throw Error({.cause = "no"});
  };
  Loading roomy;
  CHECK(error_from([&] { roomy.load(weights); }).where() == "model, weight \"b\"");
  CHECK(roomy.host->used() == 0);
}

Tensor counting(std::int64_t side) {
  Floats values(side * side);
  std::iota(values.begin(), values.end(), 0.0F);
  return Tensor::of({side, side}, values);
}

// Multiplying by it picks a matrix's second row.
Tensor second_unit(std::int64_t side) {
  Floats values(side);
  values[1] = 1;
  return Tensor::of({1, side}, values);
}

Backing backing_in(const Graph& graph, const std::string& name) {
  return backing_of(bytes_of(std::ranges::find(graph.values, name, &Value::name)->constant));
}

TEST_CASE("a model with one plan keeps only the originals that its runs read", "[weights]") {
  constexpr std::int64_t side = 128;
  GraphBuilder file{.inputs = {float_input("x", {1, side})},
                    .constants = {{"packed", counting(side)}, {"twin", counting(side)}, {"tied", counting(side)}},
                    .nodes = {{"a", "MatMul", {"x", "packed"}},
                              {"b", "MatMul", {"a", "twin"}},
                              {"c", "MatMul", {"x", "tied"}},
                              {"d", "Add", {"x", "tied"}}},
                    .outputs = {"a", "b", "c", "d"}};
  const bool may_plan_again = GENERATE(false, true);
  if (may_plan_again) file.optional_inputs = {float_input("twin", {side, side})};
  const Graph graph = file.build();
  const auto program = std::make_shared<const Program>(graph, Options{});
  const Compiler& compiler = program->compiler();
  CHECK((backing_in(compiler.graph(), "packed") == Backing::discarded) == !may_plan_again);
  CHECK(memory_on(host_device, explain(compiler, {})).weight_bytes ==
        memory_on(host_device, explain(Compiler(graph, {}), {})).weight_bytes);
  if (!may_plan_again)
    CHECK(error_from([&] { Program(Compiler(compiler.graph(), {})); }).code() == ErrorCode::internal);

  std::vector<Tensor> outputs(4);
  Executor(program).run(std::vector{second_unit(side)}, outputs);
  CHECK(floats_of(outputs[0])[5] == side + 5);
  CHECK(floats_of(outputs[2])[5] == side + 5);
  CHECK(floats_of(outputs[3])[side + 1] == side + 2);
  CHECK(floats_of(run_once(graph, {}, {second_unit(side)})[0])[5] == side + 5);  // The caller's graph is whole.
}

TEST_CASE("a large folded weight leaves memory at once, and a view stays one", "[weights]") {
  constexpr std::int64_t side = 520;
  const Tensor weights = counting(side);
  PrivateFile probe;
  probe.add(bytes_of(weights));
  if (!probe.write()) SKIP("there is no disk for temporary files");
  const Graph graph =
      GraphBuilder{
          .inputs = {float_input("x", {-1, side})},
          .constants = {{"w", weights}},
          .nodes = {{"turned", "Transpose", {"w"}}, {"flat", "Flatten", {"w"}}, {"y", "MatMul", {"x", "turned"}}},
          .outputs = {"y", "flat"}}
          .build();
  const Compiler compiler(graph, {});
  CHECK(backing_in(compiler.graph(), "turned") == Backing::private_file);
  CHECK(backing_in(compiler.graph(), "flat") == Backing::memory);
  CHECK(floats_of(run_once(graph, {}, {second_unit(side)})[0])[519] == 519 * side + 1);
}

}  // namespace
}  // namespace tandem::test::weights_test
