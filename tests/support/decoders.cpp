#include "tests/support/decoders.h"

#include <cmath>

#include "base/text.h"
#include "formats/model_file.h"
#include "planner/state/state.h"

namespace tandem::test {
namespace {

using Matrix = std::vector<std::vector<double>>;

Matrix times(const Matrix& rows, const Tensor& weights) {
  const std::span values = weights.values<float>();
  const std::size_t columns = weights.shape()[1];
  Matrix product(rows.size(), std::vector<double>(columns));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    double* const sums = product[row].data();
    const double* const terms = rows[row].data();
    for (std::size_t i = 0; i < values.size(); ++i) sums[i % columns] += terms[i / columns] * values.data()[i];
  }
  return product;
}

void add_to(Matrix& sum, const Matrix& more) {
  for (std::size_t row = 0; row < sum.size(); ++row)
    std::ranges::transform(sum[row], more[row], sum[row].begin(), std::plus());
}

Matrix causal_attention(const Matrix& queries, const Matrix& keys, const Matrix& values, std::size_t depth) {
  Matrix mixed(queries.size(), std::vector<double>(4 * depth));
  for (std::size_t plane = 0; plane < 4 * queries.size(); ++plane) {
    const std::size_t row = plane / 4;
    const double* const query = &queries[row][plane % 4 * depth];
    double* const sum = &mixed[row][plane % 4 * depth];
    double total = 0;
    for (std::size_t key = 0; key <= row; ++key) {
      const double* const its_key = &keys[key][plane % 4 / 2 * depth];
      const double* const its_value = &values[key][plane % 4 / 2 * depth];
      double score = 0;
      for (std::size_t i = 0; i < depth; ++i) score += query[i] * its_key[i];
      const double share = std::exp(score / std::sqrt(depth));
      for (std::size_t i = 0; i < depth; ++i) sum[i] += share * its_value[i];
      total += share;
    }
    for (std::size_t i = 0; i < depth; ++i) sum[i] /= total;
  }
  return mixed;
}

}  // namespace

ToyDecoder::ToyDecoder(CacheForm form, const Sizes& sizes) : form_(form), sizes_(sizes) {
  add_input("ids", DType::int64, {{-1, "batch"}, {-1, "new"}});
  if (form == CacheForm::scatter) {
    add_input("starts", DType::int64, {{-1, "batch"}});
    add("Add", {"starts", add("Shape", {"ids"}, {{"start", 1}})}, {}, {"ends"});
  } else {
    add_input("mask", DType::int64, {{-1, "batch"}, {-1, "total"}});
    add("Shape", {"mask"}, {{"start", 1}}, {"total"});
  }
  if (form == CacheForm::group_query) {
    add("Cast", {add("Sub", {add("ReduceSum", {"mask", list({1})}, {{"keepdims", 0}}), list({1})})}, {{"to", 6}},
        {"last"});
  } else if (form != CacheForm::scatter) {
    add("Cast", {add("Unsqueeze", {"mask", list({1, 2})})}, {{"to", 9}}, {"seen"});
  }
  file.outputs = {"y"};
  file.declared_outputs = {{"y"}};
  std::string x = add("Gather", {weights("table", {vocabulary, width()}), "ids"});
  for (; layer_ < sizes.layers; ++layer_) {
    prefix_ = concat("layer", layer_, '/');
    x = add("Add", {x, add("MatMul", {attend(x), weights("out", {width(), width()})})});
    x = add("Add", {x, feed_forward(x)});
  }
  add("Identity", {x}, {}, {"y"});
}

std::string ToyDecoder::add(const std::string& op, std::vector<std::string> inputs, Attributes attrs,
                            std::vector<std::string> outputs) {
  const std::string name = concat(prefix_, op, file.nodes.size());
  if (outputs.empty()) outputs = {name};
  return file.nodes.emplace_back(name, op, std::move(inputs), std::move(attrs), std::move(outputs)).outputs.front();
}

std::string ToyDecoder::weights(const std::string& name, const Shape& shape) {
  const float bound = name == "table" ? 1 : 1 / std::sqrt(static_cast<float>(shape[0]));
  return file.constants
      .emplace_back(prefix_ + name, weights_[prefix_ + name] = random_floats(shape, random_, -bound, bound))
      .first;
}

std::string ToyDecoder::list(const Ints& values) {
  return file.constants.emplace_back(concat("list", file.constants.size()), Tensor::of({std::ssize(values)}, values))
      .first;
}

void ToyDecoder::add_input(const std::string& name, DType dtype, std::vector<Dim> dims) {
  file.inputs.push_back({name, dtype, std::move(dims)});
}

std::string ToyDecoder::attend(const std::string& x) {
  const std::string q = add("MatMul", {x, weights("q", {width(), width()})});
  std::vector<std::string> fresh;
  std::vector<std::string> pasts;
  std::vector<std::string> presents;
  for (const char* kind : {"key", "value"}) {
    fresh.push_back(add("MatMul", {x, weights(kind, {width(), width() / 2})}));
    add_input(pasts.emplace_back(concat("past.", layer_, '.', kind)), DType::float32,
              {{-1, "batch"}, {2}, {-1, "old"}, {sizes_.depth}});
    file.outputs.push_back(presents.emplace_back(concat("present.", layer_, '.', kind)));
    file.declared_outputs.push_back(
        {presents.back(), DType::float32, {{{-1, "batch"}, {2}, {-1, "total"}, {sizes_.depth}}}});
  }
  const std::vector<std::string> outputs{prefix_ + "mixed", presents[0], presents[1]};
  if (form_ == CacheForm::group_query)
    return add("com.microsoft.GroupQueryAttention", {q, fresh[0], fresh[1], pasts[0], pasts[1], "last", "total"},
               {{"num_heads", 4}, {"kv_num_heads", 2}}, outputs);
  if (form_ == CacheForm::attention)
    return add("Attention", {q, fresh[0], fresh[1], "seen", pasts[0], pasts[1]},
               {{"q_num_heads", 4}, {"kv_num_heads", 2}, {"is_causal", 1}}, outputs);

  const Attributes turn{{"perm", Ints{0, 2, 1, 3}}};
  const auto heads_of = [&](const std::string& rows, std::int64_t heads) {
    return add("Transpose", {add("Reshape", {rows, list({0, 0, heads, sizes_.depth})})}, turn);
  };
  for (const std::size_t i : {0, 1}) {
    if (form_ == CacheForm::scatter)
      add("TensorScatter", {pasts[i], heads_of(fresh[i], 2), "starts"}, {}, {presents[i]});
    if (form_ != CacheForm::scatter) add("Concat", {pasts[i], heads_of(fresh[i], 2)}, {{"axis", 2}}, {presents[i]});
  }
  const std::string mixed =
      form_ == CacheForm::scatter
          ? add("Attention", {heads_of(q, 4), presents[0], presents[1], "", "", "", "ends"}, {{"is_causal", 1}})
          : attend_in_steps(heads_of(q, 4), presents[0], presents[1]);
  return add("Reshape", {add("Transpose", {mixed}, turn), list({0, 0, width()})});
}

std::string ToyDecoder::attend_in_steps(std::string q, const std::string& keys, const std::string& values) {
  const auto repeated = [&](const std::string& cache) {
    return add("Reshape", {add("Expand", {add("Unsqueeze", {cache, list({2})}), list({2, 1, 1})}),
                           list({0, 4, -1, sizes_.depth})});
  };
  const auto number = [&](float value) {
    return file.constants.emplace_back(concat("number", file.constants.size()), Tensor::of<float>({}, {value})).first;
  };
  const std::string tokens = add("Shape", {"ids"}, {{"start", 1}});
  const std::string barred = add("Expand", {number(-1e9F), add("Concat", {tokens, "total"}, {{"axis", 0}})});
  const std::string future =
      add("Trilu", {barred, add("Squeeze", {add("Add", {add("Sub", {"total", tokens}), list({1})})})});
  q = add("MatMul", {q, add("Transpose", {repeated(keys)}, {{"perm", Ints{0, 1, 3, 2}}})});
  q = add("Add", {add("Mul", {q, number(1 / std::sqrt(static_cast<float>(sizes_.depth)))}),
                  add("Where", {"seen", future, number(-1e9F)})});
  return add("MatMul", {add("Softmax", {q}), repeated(values)});
}

std::string ToyDecoder::feed_forward(const std::string& x) {
  const auto [layers, depth, inner, experts] = sizes_;
  if (experts == 0)
    return add("MatMul",
               {add("Relu", {add("MatMul", {x, weights("up", {width(), inner})})}), weights("down", {inner, width()})});
  const std::string logits =
      add("Reshape", {add("MatMul", {x, weights("router", {width(), experts})}), list({-1, experts})});
  return add("com.microsoft.MoE",
             {x, logits, weights("ups", {experts, inner, width()}), "", weights("downs", {experts, width(), inner})},
             {{"k", 2}});
}

Graph ToyDecoder::graph(const Options& options) const {
  return with_state(file.build(), options, make_evaluator(options));
}

Model ToyDecoder::load(Options options) const {
  const Scratch scratch;
  save_graph(file.build(), scratch.path("model.json"));
  options.state_auto = true;
  return Model::load(scratch.path("model.json"), options);
}

std::map<std::string, Tensor> ToyDecoder::inputs(const std::vector<Ints>& tokens, const Ints& held) const {
  const std::int64_t rows = std::ssize(tokens);
  const std::int64_t old = std::ranges::max(held);
  const std::int64_t added = std::ssize(tokens[0]);
  Ints ids(rows * added);
  Ints mask(rows * (old + added));
  for (std::int64_t row = 0; row < rows; ++row) {
    std::ranges::copy(tokens[row], ids.begin() + row * added);
    // A row's padding is at the end of its first run.
    const auto ones = mask.begin() + row * (old + added);
    std::fill_n(ones + old, tokens[row].size(), 1);
    std::fill_n(ones, held[row], 1);
  }
  if (form_ == CacheForm::scatter)
    return {{"ids", Tensor::of({rows, added}, ids)}, {"starts", Tensor::of({rows}, held)}};
  return {{"ids", Tensor::of({rows, added}, ids)}, {"mask", Tensor::of({rows, old + added}, mask)}};
}

Tensor ToyDecoder::expected(const Ints& tokens, std::size_t first) const {
  Matrix x;
  for (const std::int64_t token : tokens) {
    const std::span row = weights_.at("table").values<float>().subspan(token * width(), width());
    x.emplace_back(row.begin(), row.end());
  }
  for (int layer = 0; layer < sizes_.layers; ++layer) {
    const auto by = [&](const Matrix& rows, const char* name) {
      return times(rows, weights_.at(concat("layer", layer, '/', name)));
    };
    add_to(x, by(causal_attention(by(x, "q"), by(x, "key"), by(x, "value"), sizes_.depth), "out"));
    Matrix inner = by(x, "up");
    for (std::vector<double>& row : inner) std::ranges::replace_if(row, [](double it) { return it < 0; }, 0);
    add_to(x, by(inner, "down"));
  }
  std::vector<float> values;
  for (const std::vector<double>& row : std::span(x).subspan(first))
    values.insert(values.end(), row.begin(), row.end());
  return Tensor::of({1, std::ssize(values) / width(), width()}, values);
}

Ints random_tokens(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Ints tokens(count);
  for (std::int64_t& token : tokens) token = static_cast<std::int64_t>(random() % ToyDecoder::vocabulary);
  return tokens;
}

}  // namespace tandem::test
