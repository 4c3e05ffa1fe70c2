#include "base/reals.h"
#include "graph/ops/nn/window.h"
#include "kernels/cpu/tiled/concat_input.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/matrix_product.h"

namespace tandem::cpu::tiled {
namespace {

// With fewer rows than this, fetching the weights takes as long as multiplying by them.
constexpr Index least_product_rows = 48;

// In a narrower piece, skipping zeros gains little.
constexpr Index least_piece_vectors = 8;

// Dense rows times constant weights.
struct RowsByWeights {
  ConcatInput joined;
  Epilogue epilogue;
  simd::Weights weights = {};
};

std::optional<RowsByWeights> as_product(const Group& group, const simd::Routines& routines) {
  std::optional<ConcatInput> joined = split_concat(group);
  if (!joined) return std::nullopt;
  std::optional<Epilogue> epilogue =
      own_epilogue(joined->rest, joined->rest.front().is("Conv") ? Factor::refused : Factor::taken);
  if (!epilogue) return std::nullopt;
  RowsByWeights form{std::move(*joined), std::move(*epilogue)};
  const Call& call = form.joined.rest.front();
  const Shape& weights = call.inputs[1].shape();
  if (call.is("Conv")) {
    if (!is_pointwise(call) || form.joined.parts.size() > simd::most_strips) return std::nullopt;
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
  return (group.front().is("Concat") || group.back().is("Mul")) && as_product(group, *tuning.routines);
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
  const Grid grid(rows, least_product_rows, columns, routines.panel, threads_for(work, rows * columns, tuning.threads));

  const Shape& output = call.outputs[0].shape();
  KernelChoice choice{.name = "tiled:product",
                      .outputs = {call.is("Conv") ? channels_last(output) : row_major(output)}};
  const std::vector<Part> inputs =
      call.is("Conv")
          ? read_parts(choice, form->joined.parts)
          : std::vector<Part>{{add_read(choice, call.inputs[0], row_major(call.inputs[0].shape())), 0, depth}};
  // Weights that a scale is folded into would have to be rounded again.
  const DType stored = form->epilogue.affine.scales() ? DType::float32 : call.inputs[1].dtype();
  const Slot weights = is_16_bit_real(stored)
                           ? add_half_matrix(choice, call.inputs[1], form->weights, routines)
                           : add_matrix(choice, call.inputs[1], form->epilogue.affine, form->weights, routines);
  const EpilogueOperands tail(choice, form->epilogue, choice.outputs[0], true);
  const Index row_pieces = grid.rows(0).size() / least_product_rows;
  const Index column_pieces = grid.columns(0).size() / (least_piece_vectors * routines.lanes);
  const auto pieces =
      static_cast<int>(std::clamp<Index>(std::max(row_pieces, column_pieces), 1, pieces_for(work, grid.parts())));
  const bool by_rows = row_pieces >= pieces;
  choice.kernel = stateless([=, &routines](Addresses addresses) {
    in_parallel_pieces(grid.parts(), pieces, [&](int part, int piece) {
      const Range own = by_rows ? grid.rows(part).share(piece, pieces, 6) : grid.rows(part);
      const Range across = by_rows ? grid.columns(part) : grid.columns(part).share(piece, pieces, routines.panel);
      if (own.size() == 0 || across.size() == 0) return;
      std::array<simd::Strip, simd::most_strips> strips;
      std::ranges::transform(inputs, strips.begin(), [&](const Part& input) {
        return simd::Strip{input.pixel(addresses, own.begin), input.channels, input.channels};
      });
      routines.multiply({.a = std::span(strips).first(inputs.size()),
                         .may_be_sparse = true,
                         .b = addresses[weights],
                         .b_type = stored,
                         .c = output_of(addresses) + own.begin * columns,
                         .c_stride = columns,
                         .rows = own.size(),
                         .columns = columns,
                         .first_column = across.begin,
                         .end_column = across.end,
                         .finish = tail.at(addresses, own.begin * columns, columns)});
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
