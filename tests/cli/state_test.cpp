#include <nlohmann/json.hpp>

#include "formats/model_file.h"
#include "tests/cli/support.h"
#include "tests/support/decoders.h"

namespace tandem::test {

TEST_CASE("every command takes a model with state", "[state]") {
  const Scratch scratch;
  const ToyDecoder toy(CacheForm::group_query);
  save_graph(toy.file.build(), scratch.path("model.json"));
  const auto result_with = [&](Words words) {
    words.insert(words.end(), {scratch.path("model.json"), "--state", "auto", "--capacity", "16"});
    return result_of(words);
  };
  const std::map<std::string, Tensor> inputs = toy.inputs({{1, 2, 3}}, {0});
  result_with({"run", "--input", "ids=" + write_tensor(scratch, "ids.npy", inputs.at("ids")), "--input",
               "mask=" + write_tensor(scratch, "mask.npy", inputs.at("mask")), "--output-dir", scratch.path("out")});
  CHECK(error_between(load_tensor(scratch.path("out/output_0.npy")), toy.expected({1, 2, 3})) < 1e-5);

  CHECK_THAT(result_with({"plan"}), ContainsSubstring("each state") && ContainsSubstring("tokens a second, and") &&
                                        ContainsSubstring("in a prompt of 8"));
  CHECK_THAT(result_with({"check", "--place", "layer1/*=sim", "--cache-precision", "fp16"}),
             ContainsSubstring("comparisons agree"));
  const auto timed =
      nlohmann::json::parse(result_with({"bench", "--json", "--runs", "2", "--sweep", "--devices", "cpu,sim"}));
  CHECK(timed["tokens_per_s"].get<double>() * timed["median_ms"].get<double>() > 999);
  for (const auto& point : timed["sweep"])
    CHECK(point["prompt_tokens_per_s"].get<double>() * point["predicted_tokens_per_s"].get<double>() > 0);

  result_with({"profile", "--runs", "2", "-o", scratch.path("costs.json")});
  CHECK_THAT(read_text(scratch.path("costs.json")),
             ContainsSubstring("float32[1,4,1,4]") && ContainsSubstring("float32[1,4,8,4]"));
  result_with({"compile", "--place", "auto", "--costs", write_fast_accelerator(scratch, "sim"), "-o",
               scratch.path("placed.json")});
  CHECK_THAT(result_of({"check", scratch.path("placed.json"), "--state", "auto", "--capacity", "16"}),
             ContainsSubstring("sim:0") && ContainsSubstring("comparisons agree"));
}

}  // namespace tandem::test
