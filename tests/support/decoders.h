// Small decoders in the ways that exporters write their caches, and what they must give.
#pragma once

#include "tests/support/harness.h"

namespace tandem::test {

enum class CacheForm { group_query, attention, spelled_out, scatter };

// Each layer adds causal attention to its input, and then a feed-forward network or a mixture of experts. Its nodes'
// names start with "layerN/". It takes "ids", and with them "mask" or "starts", and gives "y".
class ToyDecoder {
 public:
  struct Sizes {
    int layers = 2;
    std::int64_t depth = 4;  // Of a head. There are four of queries, and two of keys.
    std::int64_t inner = 8;
    std::int64_t experts = 0;
  };
  static constexpr std::int64_t vocabulary = 50;

  ToyDecoder(CacheForm form, const Sizes& sizes);
  explicit ToyDecoder(CacheForm form) : ToyDecoder(form, {}) {}

  // With state, as Model::load would give it.
  Graph graph(const Options& options) const;
  Model load(Options options) const;

  // For rows of `tokens` that follow `held` ones. A row that is shorter than the first is padded on the right.
  std::map<std::string, Tensor> inputs(const std::vector<Ints>& tokens, const Ints& held) const;

  // By plain loops, the rows of "y" from `first` on for one sequence. Not for a mixture.
  Tensor expected(const Ints& tokens, std::size_t first = 0) const;

  GraphBuilder file;

 private:
  std::string add(const std::string& op, std::vector<std::string> inputs, Attributes attrs = {},
                  std::vector<std::string> outputs = {});
  std::string weights(const std::string& name, const Shape& shape);
  std::string list(const Ints& values);
  void add_input(const std::string& name, DType dtype, std::vector<Dim> dims);
  std::string attend(const std::string& x);
  std::string attend_in_steps(std::string q, const std::string& keys, const std::string& values);
  std::string feed_forward(const std::string& x);
  std::int64_t width() const { return 4 * sizes_.depth; }

  CacheForm form_;
  Sizes sizes_;
  std::string prefix_;
  int layer_ = 0;
  std::map<std::string, Tensor> weights_;
  std::mt19937 random_;
};

Ints random_tokens(std::size_t count, unsigned seed);

}  // namespace tandem::test
