#include "runtime/state/token_pieces.h"

#include <algorithm>

#include "base/bad_argument.h"
#include "base/text.h"

namespace tandem {
namespace {

constexpr int token_axis = 1;

TensorType with_tokens(TensorType type, std::int64_t tokens) {
  type.shape[token_axis] = tokens;
  return type;
}

// Where token `first` starts, in the first row of a row-major tensor.
std::byte* token_at(const Tensor& tensor, std::int64_t first) {
  return tensor.data() +
         first * row_major(tensor.shape())[token_axis] * static_cast<std::int64_t>(size_of(tensor.dtype()));
}

Tensor piece_of(const Tensor& whole, std::int64_t first, std::int64_t tokens) {
  Tensor piece(with_tokens(whole.type(), tokens));
  copy_strided(piece.type(), token_at(whole, first), row_major(whole.shape()), piece.data(), row_major(piece.shape()));
  return piece;
}

}  // namespace

void run_in_pieces(const StateSpec& state, const Program& program, std::span<const Tensor> inputs,
                   std::span<Tensor> outputs, const RunOptions& options, std::int64_t most_tokens,
                   const PieceRunner& run) {
  const Graph& graph = program.compiler().graph();
  const std::int64_t tokens = inputs[state.token_axes.front().input].shape()[token_axis];
  std::vector<Tensor> wholes(outputs.begin(), outputs.end());
  std::vector<Memory> charges;
  const auto prepare = [&](std::size_t index, const TensorType& type) {
    if (const ForkWindow window; options.check_output) options.check_output(index, type);
    if (!wholes[index]) {
      charges.push_back(program.counted_device(host_device)->adopt(nullptr, type.bytes()));
      wholes[index] = Tensor(type);
    }
    if (wholes[index].type() == type) return;
    throw bad_argument(concat(graph.source, ", output ", quote(program.output_names()[index])),
                       concat("it is ", wholes[index].type(), ", but the result is ", type),
                       "give a tensor of that type, or leave it to Tandem to allocate");
  };

  RunOptions of_piece = options;
  of_piece.check_output = {};
  std::vector<Tensor> given(inputs.begin(), inputs.end());
  for (std::int64_t first = 0; first < tokens; first += most_tokens) {
    for (const InputAxis& axis : state.token_axes)
      given[axis.input] = piece_of(inputs[axis.input], first, std::min(most_tokens, tokens - first));
    std::vector<Tensor> results(outputs.size());
    run(first, given, results, of_piece);
    for (std::size_t index = 0; index < results.size(); ++index) {
      const Tensor& result = results[index];
      const bool has_tokens = (*state.piecewise)[index];
      if (first == 0) prepare(index, has_tokens ? with_tokens(result.type(), tokens) : result.type());
      const Tensor& whole = wholes[index];
      copy_strided(result.type(), result.data(), row_major(result.shape()),
                   has_tokens ? token_at(whole, first) : whole.data(), row_major(whole.shape()));
    }
  }
  std::ranges::move(wholes, outputs.begin());
}

}  // namespace tandem
