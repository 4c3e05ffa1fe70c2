#include <tandem/tandem.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <string>

namespace tandem {

TEST_CASE("the digit classifier gives the probabilities that PyTorch gave") {
  const std::string folder = TANDEM_EXAMPLES "/digits/";
  const auto remap = Remap::parse(GENERATE("cuda=sim", "cuda=cpu"));
  Session session(Model::load(folder + "model.json", {.remap = {remap}}));

  const Tensor actual = session.run({{"images", load_tensor(folder + "images.npy")}}).at(0);

  const Tensor expected = load_tensor(folder + "probabilities.npy");
  REQUIRE(actual.type() == expected.type());
  for (std::int64_t i = 0; i < expected.count(); ++i) {
    CHECK_THAT(actual.values<float>()[i], Catch::Matchers::WithinRel(expected.values<float>()[i], 1e-4F));
  }
}

}  // namespace tandem
