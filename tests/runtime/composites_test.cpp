// What ONNX's node tests leave out of the operators that become others.

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <map>

#include "base/reals.h"
#include "base/text.h"
#include "tests/graph/calls.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

// Input `weight`, if there is one, is a constant. So are the shape inputs.
Tensor run_composite(const std::string& op, const std::vector<Tensor>& tensors, const Attributes& attrs,
                     int weight = -1) {
  GraphBuilder file{.nodes = {{.name = "y", .op = op, .attrs = attrs}}, .outputs = {"y"}};
  std::vector<Tensor> inputs;
  for (int index = 0; index < std::ssize(tensors); ++index) {
    const Tensor& tensor = tensors[index];
    const std::string& name = file.nodes[0].inputs.emplace_back(tensor ? concat("in", index) : "");
    if (!tensor) continue;
    if (index == weight || std::ranges::count(find_operator(op)->shape_inputs, index) > 0) {
      file.constants.emplace_back(name, tensor);
    } else {
      file.inputs.emplace_back(float_input(name, tensor.shape())).dtype = tensor.dtype();
      inputs.push_back(tensor);
    }
  }
  return run_once(file.build(), {.threads = 1}, inputs).front();
}

// Notes the calls that an expansion leaves, and how many constants it transposes.
struct CallCounter : Expansion {
  std::map<std::string, int> calls;
  int transposed_constants = 0;

  Operand constant(Tensor tensor) override { return test::constant(std::move(tensor)); }
  std::vector<Operand> add(std::string_view name, std::vector<Operand> inputs, Attributes attrs,
                           std::size_t outputs) override {
    const Call untyped = untyped_call(name, inputs, attrs, outputs);
    if (untyped.op->expand) {
      if (auto results = untyped.op->expand(untyped, *this)) return *results;
    }
    ++calls[std::string(name)];
    std::vector<Operand> results = call(name, inputs, attrs, outputs).outputs;
    if (name == "Transpose" && inputs[0].constant) ++transposed_constants;
    if (name == "Reshape" && inputs[0].constant) results[0].constant = Tensor(results[0].type);
    return results;
  }
};

// Sums the product over every value of every letter.
Tensor einsum_by_definition(const std::vector<std::string>& terms, const std::vector<Tensor>& inputs) {
  std::map<char, std::int64_t> sizes;
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    for (std::size_t axis = 0; axis < terms[k].size(); ++axis) {
      if (!sizes.contains(terms[k][axis]) || inputs[k].shape()[axis] != 1)
        sizes[terms[k][axis]] = inputs[k].shape()[axis];
    }
  }
  std::string letters;
  Shape all;
  for (const auto& [letter, size] : sizes) {
    letters += letter;
    all.push_back(size);
  }
  Shape shape;
  for (const char letter : terms.back()) shape.push_back(sizes.at(letter));
  const Tensor result = Tensor::of(shape, Floats(TensorType{.shape = shape}.count()));
  for (const Ints& index : indices_of(all)) {
    const auto element = [&](const Tensor& tensor, const std::string& term) -> float& {
      std::int64_t place = 0;
      for (std::size_t axis = 0; axis < term.size(); ++axis) {
        place = place * tensor.shape()[axis] + index[letters.find(term[axis])] % tensor.shape()[axis];
      }
      return tensor.values<float>()[place];
    };
    float product = 1;
    for (std::size_t k = 0; k < inputs.size(); ++k) product *= element(inputs[k], terms[k]);
    element(result, terms.back()) += product;
  }
  return result;
}

TEST_CASE("a Gather of one constant index is a view") {
  const Tensor matrix = Tensor::of({2, 3}, std::vector<float>{1, 2, 3, 4, 5, 6});
  const auto picked = [&](std::int64_t axis, std::int64_t index) {
    const Tensor result = run_composite("Gather", {matrix, Tensor::of({}, Ints{index})}, {{"axis", axis}}, 1);
    REQUIRE(result.shape() == Shape{axis == 0 ? 3 : 2});
    return std::vector(result.values<const float>().begin(), result.values<const float>().end());
  };
  CHECK(picked(0, 1) == std::vector<float>{4, 5, 6});
  CHECK(picked(-1, -2) == std::vector<float>{2, 5});
  CHECK_THROWS_WITH(picked(0, 2), Catch::Matchers::ContainsSubstring("the index input"));

  CallCounter counter;
  counter.add("Gather", {{.value = 0, .type = matrix.type()}, counter.constant(Tensor::of({}, Ints{1}))}, {}, 1);
  CHECK_FALSE(counter.calls.contains("Gather"));
}

TEST_CASE("Einsum agrees with its definition", "[composites]") {
  struct Example {
    std::string equation;
    std::vector<std::string> terms;  // Spelled out, with the output last.
    std::vector<Shape> shapes;
  };
  const Example examples[] = {
      {"", {"", ""}, {{}}},
      {"ba", {"ba", "ab"}, {{2, 3}}},
      {"ii", {"ii", ""}, {{3, 3}}},
      {"ijiji->ji", {"ijiji", "ji"}, {{3, 2, 3, 2, 3}}},
      {"ii->i", {"ii", "i"}, {{0, 0}}},
      {"b, A", {"b", "A", "Ab"}, {{2}, {3}}},
      {",i->i", {"", "i", "i"}, {{}, {3}}},
      {"i,i", {"i", "i", ""}, {{4}, {4}}},
      {"ij,jk", {"ij", "jk", "ik"}, {{2, 0}, {0, 3}}},
      {"ij,jk", {"ij", "jk", "ik"}, {{2, 1}, {4, 3}}},
      {"bsd,hd->bsh", {"bsd", "hd", "bsh"}, {{2, 3, 4}, {5, 4}}},
      {"bsd,hdk->bshk", {"bsd", "hdk", "bshk"}, {{2, 3, 4}, {5, 4, 2}}},
      {"bhqd,bhkd->bhqk", {"bhqd", "bhkd", "bhqk"}, {{2, 3, 4, 5}, {2, 3, 2, 5}}},
      {"abc,cxby->yax", {"abc", "cxby", "yax"}, {{2, 3, 4}, {4, 2, 3, 5}}},
      {"...ij,j...k", {"xyij", "jyk", "xyik"}, {{2, 1, 3, 4}, {4, 5, 2}}},
      {"i...,...->i", {"ixy", "y", "i"}, {{2, 3, 4}, {4}}},
      {"ab,bc,cd,dx,a->ad", {"ab", "bc", "cd", "dx", "a", "ad"}, {{2, 3}, {3, 4}, {4, 2}, {2, 3}, {2}}},
      {"i,ii,i", {"i", "ii", "i", ""}, {{3}, {3, 3}, {3}}},
  };
  std::mt19937 random;
  for (const auto& [equation, terms, shapes] : examples) {
    std::vector<Tensor> inputs;
    for (const Shape& shape : shapes) inputs.push_back(random_floats(shape, random));
    const Tensor expected = einsum_by_definition(terms, inputs);
    for (int weight = -1; weight < std::ssize(inputs); ++weight) {
      CAPTURE(equation, weight);
      CHECK(error_between(run_composite("Einsum", inputs, {{"equation", equation}}, weight), expected) < 1e-5);
    }
  }
}

TEST_CASE("Einsum is one product, and leaves the usual weights as they lie", "[composites]") {
  for (const char* equation : {"bsd,dhk->bshk", "bsd,hdk->bshk", "bsd,hkd->bshk", "bhd,hkd->bhk", "bhk,hkd->bd"}) {
    CallCounter tally;
    tally.add("Einsum", {f32({4, 4, 4}), constant(Tensor({DType::float32, {4, 4, 4}}))}, {{"equation", equation}}, 1);
    CAPTURE(equation);
    CHECK(tally.calls["MatMul"] + tally.calls["Gemm"] == 1);
    CHECK(tally.transposed_constants == 0);
  }
}

TEST_CASE("Attention stays one call that a device can fuse, unless it needs the scores", "[composites]") {
  const auto fused_calls = [](float cap, std::size_t outputs) {
    const Operand past = f32({2, 2, 3, 8});
    CallCounter tally;
    tally.add("Attention",
              {f32({2, 5, 32}), f32({2, 5, 16}), f32({2, 5, 16}), variable(DType::boolean, {5, 6}), past, past},
              {{"q_num_heads", 4}, {"kv_num_heads", 2}, {"is_causal", 1}, {"softcap", cap}}, outputs);
    return tally.calls["CausalAttention"];
  };
  CHECK(fused_calls(0, 3) == 1);
  CHECK(fused_calls(0, 4) == 0);
  CHECK(fused_calls(30, 1) == 0);
}

TEST_CASE("Attention in float16 survives products that only its scale brings into range", "[composites]") {
  const auto half = [](const Shape& shape, const Floats& values) {
    return convert_reals(Tensor::of(shape, values), DType::float16);
  };
  const Tensor y = run_composite(
      "Attention", {half({1, 1, 1, 1}, {300}), half({1, 1, 2, 1}, {300, 300}), half({1, 1, 2, 1}, {1, 2})},
      {{"scale", 0.125F}});
  CHECK(floats_of(convert_reals(y, DType::float32)) == Floats{1.5});
}

// Queries of zeros give each query the mean of the values that it sees.
TEST_CASE("Attention gives zeros for a query that sees no key", "[composites]") {
  const Tensor zeros = Tensor::of({1, 1, 2, 1}, Floats{0, 0});
  const Tensor values = Tensor::of({1, 1, 2, 1}, Floats{2, 4});
  const std::pair<Tensor, Floats> masks[] = {{Tensor::of<bool>({2, 2}, {false, false, true, true}), {0, 3}},
                                             {Tensor::of<bool>({2, 2}, {true, false, true, true}), {2, 3}},
                                             {Tensor::of({2, 2}, Floats{-INFINITY, 0, -INFINITY, -INFINITY}), {4, 0}},
                                             {Tensor::of<bool>({}, {false}), {0, 0}}};
  for (const auto& [mask, expected] : masks) {
    for (const int weight : {-1, 3}) {
      for (const float cap : {0.0F, 30.0F}) {
        CHECK(floats_of(run_composite("Attention", {zeros, zeros, values, mask}, {{"softcap", cap}}, weight)) ==
              expected);
      }
    }
  }
  const Tensor later = Tensor::of<bool>({2}, {false, true});
  CHECK(floats_of(run_composite("Attention", {zeros, zeros, values, later}, {{"is_causal", 1}})) == Floats{0, 4});

  GraphBuilder file{.constants = {{"zeros", zeros}, {"mask", masks[0].first}},
                    .nodes = {{.name = "attend",
                               .op = "Attention",
                               .inputs = {"zeros", "zeros", "zeros", "mask"},
                               .attrs = {{"qk_matmul_output_mode", 3}},
                               .outputs = {"y", "", "", "shares"}}},
                    .outputs = {"shares"}};
  CHECK(floats_of(run_once(file.build(), {.threads = 1}, {}).front()) == Floats{0, 0, 0.5, 0.5});
}

TEST_CASE("Causal attention on the caller's cache ends at each batch's last valid key", "[composites]") {
  const Tensor queries = Tensor::of({3, 1, 2, 1}, Floats(6));
  const Tensor cache = Tensor::of({3, 1, 4, 1}, Floats{3, 9, 6, 14, 3, 9, 6, 14, 3, 9, 6, 14});
  const Tensor lengths = Tensor::of({3}, Ints{4, 2, 1});
  const Tensor y = run_composite("Attention", {queries, cache, cache, {}, {}, {}, lengths}, {{"is_causal", 1}});
  CHECK(error_between(y, Tensor::of({3, 1, 2, 1}, Floats{6, 8, 3, 6, 0, 3})) < 1e-6);
}

TEST_CASE("Composite operators take empty tensors", "[composites]") {
  std::mt19937 random;
  const auto any = [&](const Shape& shape) { return random_floats(shape, random); };
  for (const Shape& shape : {Shape{0, 2, 3, 4}, Shape{1, 2, 0, 4}}) {
    const Tensor x = any(shape);
    const Tensor angles = any({shape[0], shape[2], 2});
    CHECK(run_composite("Attention", {x, x, x}, {{"is_causal", 1}}).shape() == shape);
    CHECK(run_composite("RotaryEmbedding", {x, angles, angles}, {{"interleaved", 1}}).shape() == shape);
    CHECK(run_composite("GroupNormalization", {x, any({2}), any({2})}, {{"num_groups", 2}}).shape() == shape);
    CHECK(run_composite("InstanceNormalization", {x, any({2}), any({2})}, {}).shape() == shape);
    CHECK(run_composite("LRN", {x}, {{"size", 3}}).shape() == shape);
    CHECK(run_composite("Mean", {x, any({})}, {}).shape() == shape);
  }
}

TEST_CASE("Arithmetic and composite operators say what is wrong with a call", "[composites]") {
  struct Misuse {
    std::string op;
    std::vector<Shape> shapes;
    Attributes attrs;
    std::string cause;
  };
  const Shape heads{1, 2, 3, 4};
  const auto equation = [](const char* text) { return Attributes{{"equation", text}}; };
  const Misuse misuses[] = {
      {"And", {{2}, {2}}, {}, "And needs bool"},
      {"Where", {{2}, {2}, {2}}, {}, "Where needs bool"},
      {"Mod", {{2}, {2}}, {}, "fmod is 0"},
      {"Gelu", {{2}}, {{"approximate", "fast"}}, "approximate cannot be"},
      {"PRelu", {{2}, {3, 2}}, {}, "input 1 is float32[3,2]"},
      {"Range", {{}, {}, {}}, {}, "steps of 0"},
      {"LayerNormalization", {{}, {}}, {}, "axis -1 does not exist"},
      {"LayerNormalization", {{2}, {2}}, {{"stash_type", 7}}, "stash_type cannot be 7"},
      {"RMSNormalization", {{2, 1}, {3}}, {}, "input 1 is float32[3]"},
      {"GroupNormalization", {heads, {2}, {2}}, {{"num_groups", 0}}, "num_groups holds 0"},
      {"GroupNormalization", {heads, {2}, {2}}, {{"num_groups", 3}}, "num_groups is 3"},
      {"InstanceNormalization", {heads, {1}, {2}}, {}, "input 1 is float32[1]"},
      {"LRN", {heads}, {{"size", 0}}, "size holds 0"},
      {"Attention", {{1, 2, 4}, {1, 2, 4}, {1, 2, 4}}, {}, "rank 3"},
      {"Attention", {{1, 3, 3, 4}, heads, heads}, {}, "the queries are float32[1,3,3,4]"},
      {"Attention", {heads, heads, heads, {3, 4}}, {}, "do not broadcast"},
      {"Attention", {heads, heads, heads, {3, 1}}, {}, "both to broadcast and to pad"},
      {"Attention", {heads, heads, heads, {3, 3}, heads}, {}, "only one of past_key"},
      {"RotaryEmbedding", {heads, {1, 3, 1}, {1, 3, 1}}, {}, "input 1 is float32[1,3,1]"},
      {"RotaryEmbedding", {heads, {1, 3, 1}, {1, 3, 1}}, {{"rotary_embedding_dim", 3}}, "do not form pairs"},
      {"Einsum", {{2}}, equation("i,j"), "2 terms for 1 inputs"},
      {"Einsum", {{2}}, equation("ij..."), "does not fit input 0"},
      {"Einsum", {{2}}, equation("......"), "malformed"},
      {"Einsum", {{2}}, equation("i->i->i"), "malformed"},
      {"Einsum", {{2}}, equation("i->ii"), "cannot have \"i\""},
      {"Einsum", {{2}}, equation("i->j"), "cannot have \"j\""},
      {"Einsum", {{1, 2}}, equation("ii"), "sizes 1 and 2"},
      {"Einsum", {{2}, {3}}, equation("i,i"), "sizes 2 and 3"},
  };
  for (const Misuse& misuse : misuses) {
    std::vector<Tensor> zeros;
    for (const Shape& shape : misuse.shapes)
      zeros.push_back(Tensor::of(shape, Floats(TensorType{.shape = shape}.count())));
    CAPTURE(misuse.op, misuse.cause);
    CHECK_THAT(error_from([&] { run_composite(misuse.op, zeros, misuse.attrs); }).cause(),
               Catch::Matchers::ContainsSubstring(misuse.cause));
  }
}

}  // namespace
}  // namespace tandem::test
