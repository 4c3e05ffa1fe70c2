#include "base/reals.h"
#include "graph/ops/nn/window.h"
#include "kernels/cpu/tiled/channel_scaling.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/matrix_product.h"

namespace tandem::cpu::tiled {
namespace {

// With fewer rows than this, fetching the weights takes as long as multiplying by them.
constexpr Index least_product_rows = 48;

// Weights up to this size cost less for each thread to fetch than its rows would to get from another.
constexpr Index small_weight_floats = 384 << 10;

// In a narrower piece, skipping zeros gains little.
constexpr Index least_piece_vectors = 8;

// At least so many scaled rows are multiplied at once, and more if they fit in the cache.
constexpr Index least_scaled_rows = 112;
constexpr Index scaled_floats = 32 << 10;

// Dense rows times constant weights.
struct RowsByWeights {
  ConcatInput joined;
  Group scaling;  // What a convolution's input goes through first.
  Epilogue epilogue;
  simd::Weights weights = {};
};

std::optional<RowsByWeights> as_product(const Group& group, const simd::Routines& routines) {
  std::optional<ConcatInput> joined = split_concat(group);
  if (!joined) return std::nullopt;
  const auto convolution = std::ranges::find_if(joined->rest, [](const Call& call) { return call.is("Conv"); });
  const Group scaling(joined->rest.begin(), convolution == joined->rest.end() ? joined->rest.begin() : convolution);
  if (!scaling.empty()) {
    if (!ChannelScaling::suits(scaling, joined->parts, routines) ||
        convolution->inputs[0].value != scaling.back().outputs[0].value)
      return std::nullopt;
    joined->rest.erase(joined->rest.begin(), convolution);
  }
  std::optional<Epilogue> epilogue =
      own_epilogue(joined->rest, joined->rest.front().is("Conv") ? Factor::refused : Factor::taken);
  if (!epilogue) return std::nullopt;
  RowsByWeights form{std::move(*joined), scaling, std::move(*epilogue)};
  const Call& call = form.joined.rest.front();
  const Shape& weights = call.inputs[1].shape();
  if (call.is("Conv")) {
    if (!is_pointwise(call) || (scaling.empty() && form.joined.parts.size() > simd::most_strips)) return std::nullopt;
    form.weights = {nullptr, weights[1], weights[0], 1, weights[1]};
  } else {
    if (group.front().is("Concat") || weights.size() != 2 || (call.is("Gemm") && call.attrs.flag("transA"))) {
      return std::nullopt;
    }
    const Matrices b = matrix_product_of(call, row_major(call.inputs[0].shape()), row_major(weights)).b;
    form.weights = {nullptr, b.rows(), b.columns(), b.row_stride(), b.column_stride()};
  }
  // Padding a few columns to a whole vector would multiply the weights' size.
  return 2 * form.weights.columns >= routines.lanes ? std::optional(std::move(form)) : std::nullopt;
}

}  // namespace

bool fuses_product(const Group& group, const Tuning& tuning) {
  const Call& first = group.front();
  return (first.is("Concat") || first.is("BatchNormalization") || first.is("Mul") || group.back().is("Mul")) &&
         as_product(group, *tuning.routines);
}

std::optional<KernelChoice> choose_product(const Group& group, const Tuning& tuning) {
  const simd::Routines& routines = *tuning.routines;
  const std::optional<RowsByWeights> form = as_product(group, routines);
  if (!form) return std::nullopt;

  const Call& call = form->joined.rest.front();
  const Index depth = form->weights.depth;
  const Index columns = form->weights.columns;
  const Index rows = call.outputs[0].type.count() / columns;
  const double work = static_cast<double>(rows + 4) * static_cast<double>(depth * columns);
  const Index least_rows = depth * columns <= small_weight_floats ? least_product_rows / 2 : least_product_rows;
  const Grid grid(rows, least_rows, columns, routines.panel, threads_for(work, rows * columns, tuning.threads));

  const Shape& output = call.outputs[0].shape();
  KernelChoice choice{.name = "tiled:product",
                      .outputs = {call.is("Conv") ? channels_last(output) : row_major(output)}};
  std::optional<ChannelScaling> scaling;
  std::vector<Part> inputs;
  if (!form->scaling.empty()) {
    scaling.emplace(choice, form->scaling, form->joined.parts, routines);
  } else if (call.is("Conv")) {
    inputs = read_parts(choice, form->joined.parts);
  } else {
    inputs = {{add_read(choice, call.inputs[0], row_major(call.inputs[0].shape())), 0, depth, depth}};
  }
  // Weights that a scale is folded into would have to be rounded again.
  const DType stored = form->epilogue.affine.scales() ? DType::float32 : call.inputs[1].dtype();
  const Slot weights = is_16_bit_real(stored)
                           ? add_half_matrix(choice, call.inputs[1], form->weights, routines)
                           : add_matrix(choice, call.inputs[1], form->epilogue.affine, form->weights, routines);
  const bool may_skip = call.is("Conv") && stored == DType::float32;
  const FiniteFlag finite = may_skip ? FiniteFlag(choice, weights) : FiniteFlag();
  const EpilogueOperands tail(choice, form->epilogue, choice.outputs[0], true);
  const Index row_pieces = grid.rows(0).size() / least_product_rows;
  const Index column_pieces = scaling ? 1 : grid.columns(0).size() / (least_piece_vectors * routines.lanes);
  const auto pieces =
      static_cast<int>(std::clamp<Index>(std::max(row_pieces, column_pieces), 1, pieces_for(work, grid.parts())));
  const bool by_rows = row_pieces >= pieces;
  const Index stride = staggered(depth);  // Of scaled rows.
  const Index block_rows =
      std::min(divide_up(rows, grid.row_parts()), std::max(least_scaled_rows, scaled_floats / stride));
  const ThreadWorkspaces workspaces(choice, scaling ? block_rows * stride : 0, grid.parts(), tuning);
  const auto multiply = [=, &routines](Addresses addresses, std::span<const simd::Strip> strips, Range own,
                                       Range across) {
    routines.multiply({.a = strips,
                       .may_be_sparse = true,
                       .b = addresses[weights],
                       .b_type = stored,
                       .b_is_finite = finite.is_set(addresses),
                       .c = output_of(addresses) + own.begin * columns,
                       .c_stride = columns,
                       .rows = own.size(),
                       .columns = columns,
                       .first_column = across.begin,
                       .end_column = across.end,
                       .finish = tail.at(addresses, own.begin * columns, columns)});
  };
  choice.kernel = stateless([=, &routines](Addresses addresses) {
    in_parallel_pieces_on(grid.parts(), pieces, [&](int thread, int part, int piece) {
      const Range own = by_rows ? grid.rows(part).share(piece, pieces, 6) : grid.rows(part);
      const Range across = by_rows ? grid.columns(part) : grid.columns(part).share(piece, pieces, routines.panel);
      if (own.size() == 0 || across.size() == 0) return;
      if (!scaling) {
        std::array<simd::Strip, simd::most_strips> strips;
        std::ranges::transform(inputs, strips.begin(),
                               [&](const Part& input) { return input.strip(addresses, own.begin); });
        return multiply(addresses, std::span(strips).first(inputs.size()), own, across);
      }
      float* const scaled = workspaces.of(addresses, thread);
      const Index blocks = divide_up(own.size(), block_rows);
      for (Index block = 0; block < blocks; ++block) {
        scaling->apply(addresses, own.share(block, blocks), scaled, stride);
        multiply(addresses, simd::one_strip(scaled, stride, depth), own.share(block, blocks), across);
      }
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
