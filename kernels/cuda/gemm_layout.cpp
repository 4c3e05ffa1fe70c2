#include "kernels/cuda/gemm_layout.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <utility>

#include "kernels/matrix_product.h"

namespace tandem::cuda {
namespace {

constexpr std::int64_t largest_size = std::numeric_limits<std::int32_t>::max();

// So many calls to the library take longer than one portable kernel.
constexpr std::int64_t most_calls = 4096;

// In calls to the library.
constexpr std::size_t reorder_cost = 2;

// Dense, with the batch axes outermost and in order, so that they merge.
Strides stacked(Shape shape, bool column_major) {
  if (!column_major || shape.size() < 2) return row_major(shape);
  std::swap(shape.end()[-1], shape.end()[-2]);
  Strides strides = row_major(shape);
  std::swap(strides.end()[-1], strides.end()[-2]);
  return strides;
}

struct Candidate {
  Read read;
  std::size_t cost = 0;
};

std::vector<Candidate> candidates_for(const Call& call, std::size_t slot) {
  const Operand& operand = call.inputs[slot];
  if (operand.constant) {
    // Tensor cores read fastest along the depth.
    const bool transposed = call.is("Gemm") && call.attrs.flag(slot == 0 ? "transA" : "transB");
    return {{{operand.value, stacked(operand.shape(), transposed == (slot == 0)), buffer_alignment}}};
  }
  const auto& [strides, offset] = operand.layout;
  const std::size_t alignment = std::gcd(static_cast<std::size_t>(offset) * size_of(operand.dtype()), buffer_alignment);
  const bool column_major = operand.rank() > 1 && strides.end()[-2] == 1;  // Kept, as transposing is slower.
  return {{{operand.value, strides, alignment}},
          {{operand.value, stacked(operand.shape(), column_major), buffer_alignment}, reorder_cost}};
}

struct BatchAxis {
  std::int64_t size = 1;
  std::array<std::int64_t, 3> strides = {};  // Of a, b and the output.
};

// Merged where all three allow it. There is at least one, and the last is the longest.
std::vector<BatchAxis> batch_axes(const MatrixProduct& product) {
  std::vector<BatchAxis> axes;
  for (std::size_t axis = product.output.shape.size() - 2; axis-- > 0;) {
    const auto stride = [&](const Matrices& of) { return of.shape[axis] == 1 ? 0 : of.strides[axis]; };
    const BatchAxis next{product.output.shape[axis], {stride(product.a), stride(product.b), stride(product.output)}};
    if (next.size == 1) continue;
    const auto continues = [&](std::int64_t inner, std::int64_t outer) { return inner * axes.back().size == outer; };
    if (!axes.empty() && std::ranges::equal(axes.back().strides, next.strides, continues)) {
      axes.back().size *= next.size;
    } else {
      axes.push_back(next);
    }
  }
  if (axes.empty()) axes.emplace_back();
  std::ranges::stable_sort(axes, {}, &BatchAxis::size);
  return axes;
}

GemmMatrices place(const Matrices& matrices, const std::vector<BatchAxis>& axes, std::size_t which,
                   std::size_t alignment, DType dtype) {
  const bool by_rows = matrices.column_stride() == 1 && matrices.row_stride() >= matrices.columns();
  GemmMatrices placed{.column_major = !by_rows,
                      .leading = by_rows ? matrices.row_stride() : matrices.column_stride(),
                      .batch_stride = axes.back().strides[which],
                      .starts = {0},
                      .alignment = alignment};
  for (const BatchAxis& axis : axes) {
    const std::int64_t stride = axis.strides[which];
    placed.alignment = std::gcd(placed.alignment, static_cast<std::size_t>(stride) * size_of(dtype));
    if (&axis == &axes.back()) break;
    const std::int64_t inner = std::ssize(placed.starts);
    for (std::int64_t i = inner; i < inner * axis.size; ++i) placed.starts.push_back(placed.starts[i - inner] + stride);
  }
  return placed;
}

std::optional<GemmSpec> spec_for(const Call& call, const Read& a, const Read& b) {
  const MatrixProduct product = matrix_product_of(call, a.strides, b.strides);
  if (!product.a.has_leading_dimension() || !product.b.has_leading_dimension()) return std::nullopt;
  const std::vector<BatchAxis> axes = batch_axes(product);
  GemmSpec spec{.dtype = call.outputs[0].dtype(),
                .batch = axes.back().size,
                .rows = product.a.rows(),
                .columns = product.b.columns(),
                .depth = product.a.columns()};
  if (call.outputs[0].type.count() / (spec.batch * spec.rows * spec.columns) > most_calls) return std::nullopt;
  spec.a = place(product.a, axes, 0, a.alignment, spec.dtype);
  spec.b = place(product.b, axes, 1, b.alignment, spec.dtype);
  spec.output = place(product.output, axes, 2, buffer_alignment, spec.dtype);
  const std::int64_t largest =
      std::max({spec.batch, spec.rows, spec.columns, spec.depth, spec.a.leading, spec.b.leading});
  return largest <= largest_size ? std::optional(spec) : std::nullopt;
}

}  // namespace

std::optional<GemmLayout> lay_out_gemm(const Call& call) {
  std::optional<GemmLayout> best;
  std::size_t least_cost = 0;
  for (const Candidate& a : candidates_for(call, 0)) {
    for (const Candidate& b : candidates_for(call, 1)) {
      const std::optional<GemmSpec> spec = spec_for(call, a.read, b.read);
      if (!spec) continue;
      const std::size_t cost = a.cost + b.cost + spec->output.starts.size();
      if (best && cost >= least_cost) continue;
      best = {a.read, b.read, *spec};
      least_cost = cost;
    }
  }
  return best;
}

std::vector<GemmSpec> split_batch(const GemmSpec& spec, std::int64_t most) {
  if (spec.batch <= most) return {spec};
  const auto part = [&](std::int64_t begin, std::int64_t end, std::int64_t batch) {
    GemmSpec result = spec;
    result.batch = batch;
    for (GemmMatrices* matrices : {&result.a, &result.b, &result.output}) {
      for (const std::int64_t start : std::exchange(matrices->starts, {})) {
        for (std::int64_t first = begin; first < end; first += batch)
          matrices->starts.push_back(start + first * matrices->batch_stride);
      }
    }
    return result;
  };
  const std::int64_t rest = spec.batch % most;
  std::vector parts{part(0, spec.batch - rest, most)};
  if (rest > 0) parts.push_back(part(spec.batch - rest, spec.batch, rest));
  return parts;
}

}  // namespace tandem::cuda
