// float16 and bfloat16 models, against formulas in double.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <numeric>

#include "tests/conformance/typed_model.h"

namespace tandem::test {
namespace {

constexpr std::int64_t row_length = 32;
constexpr double row_epsilon = 0x1p-14;

using Row = std::vector<double>;

// A normalisation of the last axis, as some exporter spells it, and what it makes of a row.
struct Spelling {
  std::string name;
  std::function<std::string(TypedModel&, const std::string& x)> add;
  std::function<Row(Row)> formula;
  double largest_input;
};

Row divided_by(Row row, double divisor) {
  for (double& x : row) x /= divisor;
  return row;
}

Row by_root_mean_square(const Row& row) {
  const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
  return divided_by(row, std::sqrt(squares / row_length + row_epsilon));
}

Row by_deviation(Row row) {
  const double mean = std::reduce(row.begin(), row.end()) / row_length;
  for (double& x : row) x -= mean;
  return by_root_mean_square(row);
}

std::vector<Spelling> spellings() {
  const auto mean = [](TypedModel& model, const std::string& x) {
    return model.add("ReduceMean", {x, model.list({-1})});
  };
  const auto guarded = [=](TypedModel& model, const std::string& squares) {
    return model.add("Add", {mean(model, squares), model.scalar(row_epsilon)});
  };
  const auto layer = [=](TypedModel& model, const std::string& x) {
    const std::string centred = model.add("Sub", {x, mean(model, x)});
    return model.add("Div",
                     {centred, model.add("Sqrt", {guarded(model, model.add("Pow", {centred, model.scalar(2)}))})});
  };
  const auto rms = [=](TypedModel& model, const std::string& x) {
    return model.add("Mul",
                     {x, model.add("Reciprocal", {model.add("Sqrt", {guarded(model, model.add("Mul", {x, x}))})})});
  };
  const auto by_moments = [=](TypedModel& model, const std::string& x) {
    const std::string first = mean(model, x);
    const std::string variance =
        model.add("Sub", {guarded(model, model.add("Mul", {x, x})), model.add("Mul", {first, first})});
    return model.add("Div", {model.add("Sub", {x, first}), model.add("Sqrt", {variance})});
  };
  const auto softmax = [](TypedModel& model, const std::string& x) {
    const std::string powers = model.add("Exp", {x});
    return model.add("Div", {powers, model.add("ReduceSum", {powers, model.list({-1})})});
  };
  const auto shares = [](Row row) {
    for (double& x : row) x = std::exp(x);
    return divided_by(row, std::reduce(row.begin(), row.end()));
  };
  return {{"layer", layer, by_deviation, 1024},
          {"rms", rms, by_root_mean_square, 1024},
          {"moments", by_moments, by_deviation, 1024},
          {"softmax", softmax, shares, 16}};
}

TEST_CASE("a normalisation that is spelled out in 16 bits does not overflow: whole, unfused or split",
          "[conformance]") {
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  for (const Spelling& spelling : spellings()) {
    TypedModel model(dtype);
    const Row values = model.draw({3, row_length}, spelling.largest_input);
    model.file.outputs = {spelling.add(model, model.input({3, row_length}, values))};
    Row expected;
    for (auto first = values.begin(); first != values.end(); first += row_length) {
      std::ranges::copy(spelling.formula({first, first + row_length}), std::back_inserter(expected));
    }
    Options split = options_on(subject);
    split.place = {{"op:Reduce*", host_device}};
    for (const Options& options : {options_on(subject), options_on(subject, false), split}) {
      INFO(concat(spelling.name, " in ", dtype, " on ", subject.id, ", fused: ", options.fuse));
      CHECK(worst_difference(model.run(options)[0], expected) <= tolerance_for(dtype));
    }
  }
}

TEST_CASE("a comparison and an output see a value as 16 bits hold it", "[conformance]") {
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  TypedModel model(DType::float16);
  const std::string x = model.input({3}, {2048, 60000, 1});
  const std::string sum = model.add("Add", {x, model.constant({3}, {1, 60000, 1})});
  model.file.outputs = {sum, model.add("Equal", {sum, x})};
  const std::vector<Tensor> outputs = model.run(options_on(subject));
  CHECK(doubles_of(outputs[0]) == Row{2048, INFINITY, 2});
  CHECK(std::ranges::equal(outputs[1].values<bool>(), std::array{true, false, false}));
}

TEST_CASE("a square that float16 cannot hold survives folding, and a Cast to float32", "[conformance]") {
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  TypedModel model(DType::float16);
  const std::string x = model.input({1, 2}, {300, 400});
  const std::string w = model.constant({1, 2}, {600, 800});
  const std::string norms = model.add("Mul", {model.add("ReduceSumSquare", {x}), model.add("ReduceSumSquare", {w})});
  const std::string gram = model.add("MatMul", {w, model.add("Transpose", {w})});
  model.file.outputs = {
      model.add("Sqrt", {model.add("Sqrt", {norms})}), model.add("Sqrt", {gram}),
      model.add("Cast", {model.add("Mul", {x, x})}, {{"to", static_cast<std::int64_t>(DType::float32)}})};
  const std::vector<Tensor> outputs = model.run(options_on(subject));
  CHECK(worst_difference(outputs[0], {std::sqrt(500.0 * 1000)}) < 1e-3);
  CHECK(doubles_of(outputs[1]) == Row{1000});
  CHECK(doubles_of(outputs[2]) == Row{90000, 160000});
}

TEST_CASE("16-bit constants can be joined to, padded with and picked beside computed values", "[conformance]") {
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  TypedModel model(GENERATE(DType::float16, DType::bfloat16));
  const std::string doubled = model.add("Mul", {model.input({4}, {1, 2, 3, 4}), model.scalar(2)});
  const std::string joined = model.add("Concat", {model.constant({1}, {9}), doubled}, {{"axis", 0}});
  const std::string padded = model.add("Pad", {joined, model.list({0, 1}), model.scalar(7)});
  model.file.outputs = {model.add("Neg", {model.add("Gather", {padded, model.list({5, 0, 2})})})};
  CHECK(doubles_of(model.run(options_on(subject))[0]) == Row{-7, -9, -4});
}

TEST_CASE("a layer of ONNX Runtime's operators gives in 16 bits what it gives in float64", "[conformance]") {
  const auto layer_in = [](DType dtype) {
    TypedModel model(dtype);
    const auto add = [&](const std::string& op, std::vector<std::string> inputs, Attributes attrs = {}) {
      return model.add("com.microsoft." + op, std::move(inputs), std::move(attrs));
    };
    const std::string x = model.input({1, 3, 8}, model.draw({1, 3, 8}));
    const std::string logits = model.input({3, 4}, model.draw({3, 4}));
    const std::string normal = model.add("SimplifiedLayerNormalization", {x, model.weights({8}, 1)});
    const std::string turned =
        add("RotaryEmbedding", {normal, model.list({1}), model.weights({4, 2}, 1), model.weights({4, 2}, 1)});
    const std::string seen =
        add("MultiHeadAttention", {turned, turned, x, model.weights({24})}, {{"num_heads", 2}, {"unidirectional", 1}});
    const std::string rows = add("SkipSimplifiedLayerNormalization", {x, seen, model.weights({8}, 1)});
    model.file.nodes.back().outputs = {rows, "", "", "sum"};
    const std::string mixed =
        add("MoE", {rows, logits, model.weights({4, 12, 8}), model.weights({4, 12}), model.weights({4, 8, 6})},
            {{"k", 2}, {"activation_type", std::string("swiglu")}, {"swiglu_fusion", 1}});
    model.file.outputs = {mixed, add("SkipLayerNormalization", {"sum", mixed, model.weights({8}, 1)})};
    return model;
  };
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  const std::vector<Tensor> expected = layer_in(DType::float64).run({});
  const std::vector<Tensor> outputs = layer_in(dtype).run(options_on(subject));
  for (const int index : {0, 1})
    CHECK(worst_difference(outputs[index], doubles_of(expected[index])) <= tolerance_for(dtype));
}

}  // namespace
}  // namespace tandem::test
