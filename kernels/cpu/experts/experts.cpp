// Sorts the rows by their experts, so that each chosen expert's weights are read once for a band of rows.

#include "kernels/cpu/experts/experts.h"

#include <atomic>
#include <numeric>
#include <utility>

#include "graph/ops/nn/experts.h"
#include "kernels/cpu/experts/matrices.h"
#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu {
namespace {

using simd::Index;

// A pair is a token and one of its choices, and so a row of the output. The operands are those of ops::expert, with all
// weights in one.
class GroupedProduct {
 public:
  GroupedProduct(const Call& call, const ExpertMatrices& matrices, int threads)
      : matrices_(matrices),
        experts_(call.inputs[ops::expert::weights].shape()[0]),
        pairs_(call.inputs[ops::expert::chosen].type.count()),
        pairs_per_row_(call.outputs[0].shape()[1] / call.inputs[ops::expert::rows].shape()[1]),
        most_rows_(std::min(ExpertMatrices::Band::most, call.outputs[0].shape()[0])),
        tiles_(simd::divide_up(matrices.columns(), ExpertMatrices::tile_columns)) {
    const double work = static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(matrices.depth());
    parts_ = tiled::threads_for(work, pairs_ * tiles_, threads);
    pieces_ = Index{parts_} * tiled::pieces_for(work, parts_);
  }

  std::size_t workspace_bytes() const {
    return parts_ * scratch_bytes() + (pairs_ + experts_ + 1) * sizeof(Index) + pairs_ * sizeof(Run);
  }

  void operator()(Addresses addresses) const {
    auto* const workspace = reinterpret_cast<std::byte*>(tiled::workspace_of(addresses));
    const std::span<const Run> runs = sort(reinterpret_cast<const Index*>(addresses[ops::expert::chosen]),
                                           reinterpret_cast<Index*>(workspace + parts_ * scratch_bytes()));
    // Bands differ in size, so each thread takes the next piece when it is free.
    std::atomic<Index> taken = 0;
    parallel_for(parts_, [&](int part) {
      auto* const sums = reinterpret_cast<float*>(workspace + part * scratch_bytes());
      auto* const rows = reinterpret_cast<std::byte*>(sums + most_rows_ * ExpertMatrices::tile_columns);
      const Run* loaded = nullptr;
      for (Index piece = taken++; piece < pieces_; piece = taken++) {
        const tiled::Range own = tiled::share_of(std::ssize(runs) * tiles_, piece, pieces_);
        for (Index at = own.begin; at < own.end; ++at) {
          const Run& run = runs[at / tiles_];
          if (std::exchange(loaded, &run) != &run) gather(addresses, run, rows);
          multiply(addresses, run, {rows, run.count}, at % tiles_ * ExpertMatrices::tile_columns, sums);
        }
      }
    });
  }

 private:
  // The pairs of one band.
  struct Run {
    Index expert;
    const Index* pairs;
    Index count;
  };

  // For each thread: a tile's sums, and then a band.
  Index scratch_bytes() const {
    return simd::round_up(most_rows_ * (4 * ExpertMatrices::tile_columns + matrices_.row_bytes()), 64);
  }

  // A counting sort. `order` is followed by room for the counts and the runs.
  std::span<const Run> sort(const Index* chosen, Index* order) const {
    Index* const starts = order + pairs_;
    auto* const runs = reinterpret_cast<Run*>(starts + experts_ + 1);
    std::fill_n(starts, experts_ + 1, 0);
    for (Index pair = 0; pair < pairs_; ++pair) ++starts[chosen[pair]];
    std::partial_sum(starts, starts + experts_ + 1, starts);
    for (Index pair = pairs_ - 1; pair >= 0; --pair) order[--starts[chosen[pair]]] = pair;
    Run* end = runs;
    for (Index expert = 0; expert < experts_; ++expert) {
      const tiled::Range all{starts[expert], starts[expert + 1]};
      for (Index band = 0, bands = simd::divide_up(all.size(), most_rows_); band < bands; ++band) {
        const tiled::Range own = all.share(band, bands);
        *end++ = {expert, order + own.begin, own.size()};
      }
    }
    return {runs, end};
  }

  void gather(Addresses addresses, const Run& run, std::byte* rows) const {
    const float* const all = tiled::floats_at(addresses, ops::expert::rows);
    for (Index i = 0; i < run.count; ++i)
      matrices_.set_row({rows, run.count}, i, all + run.pairs[i] / pairs_per_row_ * matrices_.depth());
  }

  void multiply(Addresses addresses, const Run& run, const ExpertMatrices::Band& band, Index column,
                float* sums) const {
    const Index stride = matrices_.multiply(band, addresses[ops::expert::weights], run.expert, column, sums);
    const Index count = std::min(ExpertMatrices::tile_columns, matrices_.columns() - column);
    for (Index i = 0; i < run.count; ++i)
      std::copy_n(sums + i * stride, count, tiled::output_of(addresses) + run.pairs[i] * matrices_.columns() + column);
  }

  ExpertMatrices matrices_;
  Index experts_;
  Index pairs_;
  Index pairs_per_row_;
  Index most_rows_;  // Of a band.
  Index tiles_;
  int parts_;
  Index pieces_;
};

}  // namespace

std::optional<KernelChoice> choose_experts(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (group.size() > 1 || !call.is("ExpertMatMul") || call.outputs[0].dtype() != DType::float32) return std::nullopt;
  const auto is_constant = [](const Operand& operand) { return bool(operand.constant); };
  if (call.inputs[ops::expert::rows].dtype() != DType::float32 ||
      !std::ranges::all_of(std::span(call.inputs).subspan(ops::expert::weights), is_constant))
    return std::nullopt;
  const ExpertMatrices matrices(call, *tuning.routines);
  const GroupedProduct product(call, matrices, tuning.threads);
  KernelChoice choice{.name = matrices.rounds_rows() ? "experts:grouped_in_8_bits" : "experts:grouped",
                      .outputs = {row_major(call.outputs[0].shape())},
                      .workspace_bytes = product.workspace_bytes(),
                      .kernel = tiled::stateless(product),
                      .slowdown = matrices.rounds_rows() ? 0.5 : 1};
  for (const std::size_t input : {ops::expert::rows, ops::expert::chosen})
    tiled::add_read(choice, call.inputs[input], row_major(call.inputs[input].shape()));
  choice.operands.emplace_back(matrices.packed(call));
  return choice;
}

}  // namespace tandem::cpu
