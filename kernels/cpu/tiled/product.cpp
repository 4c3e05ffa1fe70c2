#include "graph/ops/window.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/matrix_product.h"

namespace tandem::cpu::tiled {
namespace {

// With fewer rows than this, fetching the weights takes as long as multiplying by them.
constexpr Index least_product_rows = 48;

// A part is cut into pieces that other threads may take, along its rows if each piece then has enough of them.
constexpr double least_piece_work = 1 << 20;
constexpr double most_pieces = 8;

// Dense rows times constant weights.
struct RowsByWeights {
  Strides input_strides;
  Strides output_strides;
  simd::Weights weights;
};

std::optional<RowsByWeights> as_product(const Call& call) {
  const Shape& input = call.inputs[0].shape();
  const Shape& weights = call.inputs[1].shape();
  const Shape& output = call.outputs[0].shape();
  if (call.is("Conv")) {
    if (!is_pointwise(call)) return std::nullopt;
    return RowsByWeights{channels_last(input), channels_last(output), {nullptr, weights[1], weights[0], 1, weights[1]}};
  }
  if (weights.size() != 2 || (call.is("Gemm") && call.attrs.flag("transA"))) return std::nullopt;
  const Matrices b = matrix_product_of(call, row_major(input), row_major(weights)).b;
  return RowsByWeights{
      row_major(input), row_major(output), {nullptr, b.rows(), b.columns(), b.row_stride(), b.column_stride()}};
}

}  // namespace

std::optional<KernelChoice> choose_product(const Group& group, const Tuning& tuning) {
  const std::optional<Epilogue> epilogue = own_epilogue(group);
  const Call& call = group.front();
  const std::optional<RowsByWeights> form = epilogue ? as_product(call) : std::nullopt;
  const simd::Routines& routines = *tuning.routines;
  // Padding a few columns to a whole vector would multiply the weights' size.
  if (!form || 2 * form->weights.columns < routines.lanes) return std::nullopt;

  const Index depth = form->weights.depth;
  const Index columns = form->weights.columns;
  const Index rows = call.outputs[0].type.count() / columns;
  const double work = static_cast<double>(rows + 4) * static_cast<double>(depth * columns);
  const Grid grid(rows, least_product_rows, columns, routines.panel, threads_for(work, rows * columns, tuning.threads));

  KernelChoice choice{.name = "tiled:product", .outputs = {form->output_strides}};
  const Slot input = add_read(choice, call.inputs[0], form->input_strides);
  const Slot weights = add_matrix(choice, call.inputs[1], epilogue->folding, form->weights, routines);
  const Tail tail(choice, *epilogue, form->output_strides, true);
  const int pieces =
      grid.parts() == 1 ? 1 : static_cast<int>(std::clamp(work / grid.parts() / least_piece_work, 1.0, most_pieces));
  const bool by_rows = grid.rows(0).size() >= pieces * least_product_rows;
  choice.kernel = stateless([=, &routines](Addresses addresses) {
    in_parallel_pieces(grid.parts(), pieces, [&](int part, int piece) {
      const Range own = by_rows ? grid.rows(part).share(piece, pieces, 6) : grid.rows(part);
      const Range across = by_rows ? grid.columns(part) : grid.columns(part).share(piece, pieces, routines.panel);
      if (own.size() == 0 || across.size() == 0) return;
      routines.multiply({.a = floats_at(addresses, input) + own.begin * depth,
                         .a_stride = depth,
                         .b = floats_at(addresses, weights),
                         .c = output_of(addresses) + own.begin * columns,
                         .c_stride = columns,
                         .rows = own.size(),
                         .depth = depth,
                         .columns = columns,
                         .first_column = across.begin,
                         .end_column = across.end,
                         .finish = tail.at(addresses, own.begin * columns, columns)});
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
