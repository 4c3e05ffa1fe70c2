#include <filesystem>

#include "formats/model_file.h"
#include "tests/cli/support.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {
namespace {

// y = x w, compiled with --pack. The sums are of small integers, and so exact.
class PackedProduct : public Scratch {
 public:
  static constexpr std::int64_t side = 96;

  explicit PackedProduct(std::int64_t rows = 1, const Words& options = {}) {
    for (std::int64_t i = 0; i < side * side; ++i) w.push_back(static_cast<float>(i * 7 % 11));
    save_graph(GraphBuilder{.inputs = {float_input("x", {rows, side})},
                            .constants = {{"w", Tensor::of({side, side}, w)}},
                            .nodes = {{"y", "Gemm", {"x", "w"}}},
                            .outputs = {"y"}}
                   .build(),
               path("source.json"));
    Words words{"compile", path("source.json"), "--pack", "-o", graph};
    words.insert(words.end(), options.begin(), options.end());
    compiled = call(words);
    REQUIRE(compiled.status == 0);
  }

  // Checks the answer against `w`, and returns the notes.
  std::string run(const Words& options = {}) const {
    Floats x;
    Floats y(side);
    for (std::int64_t k = 0; k < side; ++k) x.push_back(static_cast<float>(k % 5));
    for (std::int64_t i = 0; i < side * side; ++i) y[i % side] += x[i / side] * w[i];
    Words words{"run",          graph,   "--input", write_tensor(*this, "x.npy", Tensor::of({1, side}, x)),
                "--output-dir", path("")};
    words.insert(words.end(), options.begin(), options.end());
    const Outcome outcome = call(words);
    REQUIRE(outcome.status == 0);
    CHECK(floats_of(load_tensor(path("output_0.npy"))) == y);
    return outcome.err;
  }

  Floats w;
  const std::string graph = path("model.json");
  const std::string pack = path("model.json.tandem-pack");
  Outcome compiled;
};

TEST_CASE("a pack serves the thread counts of this machine, and leaves the graph as it is", "[pack]") {
  const PackedProduct model;
  CHECK_THAT(model.compiled.out, ContainsSubstring("Wrote " + model.pack));
  CHECK(model.run().empty());
  CHECK(model.run({"--threads", "1"}).empty());
  model.run({"--device", "sim"});

  const std::string with_pack = read_text(model.graph);
  result_of({"compile", model.path("source.json"), "-o", model.graph});
  CHECK(read_text(model.graph) == with_pack);
}

TEST_CASE("a pack that is missing, damaged or another's gives way to packing", "[pack]") {
  const PackedProduct model;
  const std::string sound = read_text(model.pack);
  const auto notes_with = [&](const std::string& content) {
    model.write("model.json.tandem-pack", content);
    return model.run();
  };
  const auto with_change_at = [&](std::size_t offset) {
    std::string changed = sound;
    changed.at(offset) ^= 0x40;
    return changed;
  };
  CHECK_THAT(notes_with(with_change_at(sound.size() / 2)), ContainsSubstring("lacks 1 of 1 weights"));
  for (const std::size_t in_maker : {sound.rfind("build ") + 10, sound.size() - 1})
    CHECK_THAT(notes_with(with_change_at(in_maker)),
               ContainsSubstring("another build of Tandem, or for another processor"));
  CHECK_THAT(notes_with(sound.substr(0, sound.size() - 1)), ContainsSubstring("truncated"));
  for (const char* other : {"", "<!DOCTYPE html>", "neither a pack nor anything else"})
    CHECK_THAT(notes_with(other), ContainsSubstring("is not used"));

  std::filesystem::remove(model.pack);
  CHECK(model.run().empty());
  const Scratch elsewhere;
  std::filesystem::create_symlink(elsewhere.write("pack", sound), model.pack);
  CHECK_THAT(model.run(), ContainsSubstring("outside the model's folder"));
  std::filesystem::remove(model.pack);
  std::filesystem::create_directory(model.pack);
  CHECK_THAT(model.run(), ContainsSubstring("is not used"));
}

TEST_CASE("weights or a graph that were edited after packing give their own answer", "[pack]") {
  PackedProduct model;
  SECTION("one element, in a file that keeps its name, size and time") {
    for (const auto& file : std::filesystem::directory_iterator(model.path(""))) {
      const std::string name = file.path().filename();
      if (!name.starts_with("model.json.") || !name.ends_with(".safetensors")) continue;
      const auto time = std::filesystem::last_write_time(file);
      std::string bytes = read_text(file.path());
      bytes.back() ^= '\x80';
      model.write(name, bytes);
      std::filesystem::last_write_time(file, time);
    }
    REQUIRE(model.w.back() != 0);
    model.w.back() *= -1;
  }
  SECTION("an attribute") {
    model.write("model.json",
                replaced(read_text(model.graph), R"("op": "Gemm")", R"("op": "Gemm", "attrs": {"transB": 1})"));
    const Floats before = model.w;
    for (std::size_t i = 0; i < before.size(); ++i) model.w[i] = before[i % model.side * model.side + i / model.side];
  }
  CHECK_THAT(model.run(), ContainsSubstring("lacks 1 of 1 weights"));
}

TEST_CASE("compile says what it cannot pack", "[pack]") {
  const PackedProduct with_free_size(-1);
  CHECK_THAT(with_free_size.compiled.err, ContainsSubstring("fix the sizes with --shape"));
  CHECK(std::filesystem::exists(with_free_size.pack));
  CHECK(with_free_size.run().empty());

  const PackedProduct on_gpu(1, {"--device", "cuda"});
  CHECK_THAT(on_gpu.compiled.err, ContainsSubstring("no pack is written"));
  CHECK_FALSE(std::filesystem::exists(on_gpu.pack));
}

}  // namespace
}  // namespace tandem::test
