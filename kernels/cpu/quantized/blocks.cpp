// Products of reals with weights that are quantised in blocks, and gathers from such weights.

#include "base/reals.h"
#include "base/text.h"
#include "kernels/cpu/quantized/block_weights.h"
#include "kernels/cpu/quantized/quantized.h"
#include "kernels/cpu/quantized/sum_epilogue.h"

namespace tandem::cpu::quantized {
namespace {

using simd::divide_up;
using tiled::Range;

// Up to this many rows, each reads the codes for itself. More share panels of reals.
constexpr Index most_lone_rows = 2;

constexpr Index most_slab_depth = 512;
constexpr Index cached_row_floats = 64 << 10;
constexpr Index least_rows_per_thread = 48;

// What follows a product of block weights. Nothing if it scales them, since they cannot be rounded again.
std::optional<Epilogue> epilogue_of(const Group& group) {
  const Call& head = group.front();
  if (head.is("com.microsoft.GatherBlockQuantized")) return std::nullopt;
  Group rest(group.begin() + 1, group.end());
  Operand product = head.outputs[0];
  if (head.is("com.microsoft.MatMulNBits") && head.has_input(5)) {
    product.value = no_value - 1;
    rest.insert(rest.begin(),
                {.op = find_operator("Add"), .inputs = {product, head.inputs[5]}, .outputs = head.outputs});
  }
  std::optional<Epilogue> epilogue = match_real_epilogue("MatMul", head.inputs[1], product, rest);
  return epilogue && !epilogue->affine.scales() ? epilogue : std::nullopt;
}

class BlockProduct {
 public:
  BlockProduct(const Call& call, BlockWeights weights, const Epilogue& epilogue, const Tuning& tuning,
               KernelChoice& choice)
      : routines_(*tuning.routines),
        quantized_(*routines_.quantized),
        weights_(std::move(weights)),
        rows_(call.outputs[0].type.count() / weights_.columns),
        padded_depth_(weights_.format.blocks * weights_.format.block),
        quantizes_rows_(call.attrs.has("accuracy_level") && call.attrs.integer("accuracy_level") == 4),
        grid_(rows_, least_rows_per_thread, weights_.columns, quantized_.panel,
              tiled::threads_for(
                  static_cast<double>(rows_ + 1) * static_cast<double>(weights_.depth * weights_.columns) / 2,
                  rows_ * weights_.columns, tuning.threads)) {
    const Index block_rows = simd::round_up(padded_depth_ + 8 * weights_.format.blocks, 64);
    scratch_bytes_ = quantizes_rows_           ? std::min(rows_, simd::most_summed_rows) * block_rows
                     : rows_ <= most_lone_rows ? tiled::in_lines(rows_ * padded_depth_) * 4
                                               : 0;
    choice.name = quantizes_rows_ ? "quantized:blocks_in_8_bits" : "quantized:blocks";
    choice.outputs = {row_major(call.outputs[0].shape())};
    choice.workspace_bytes = scratch_bytes_ * grid_.parts();
    choice.slowdown = quantizes_rows_ ? 0.5 : 1;
    tiled::add_read(choice, call.inputs[0], row_major(call.inputs[0].shape()));
    choice.operands.emplace_back(weights_.packed(routines_));
    tail_ = tiled::EpilogueOperands(choice, epilogue, choice.outputs[0], true);
  }

  void operator()(Addresses addresses) const {
    parallel_for(grid_.parts(), [&](int part) {
      const Range rows = grid_.rows(part);
      const Index most = quantizes_rows_
                             ? simd::most_summed_rows
                             : std::max<Index>(96, cached_row_floats / std::min(weights_.depth, most_slab_depth));
      const Index pieces = divide_up(rows.size(), most);
      std::byte* const scratch = reinterpret_cast<std::byte*>(tiled::workspace_of(addresses)) + part * scratch_bytes_;
      for (Index piece = 0; piece < pieces; ++piece) {
        const Range own = rows.share(piece, pieces, quantizes_rows_ ? 4 : 6);
        if (scratch_bytes_ == 0) {
          multiply_slabs(addresses, own, grid_.columns(part));
        } else {
          multiply_codes(addresses, own, grid_.columns(part), scratch);
        }
      }
    });
  }

 private:
  static constexpr Slot input_slot = 0;
  static constexpr Slot weights_slot = 1;

  const std::byte* panel_at(Addresses addresses, Index column) const {
    return addresses[weights_slot] + column / quantized_.panel * weights_.panel_bytes(quantized_.panel);
  }

  simd::Finish finish_at(Addresses addresses, Index row, Index column) const {
    simd::Finish finish = tail_.at(addresses, row * weights_.columns + column, weights_.columns);
    if (finish.bias != nullptr) finish.bias += column;
    return finish;
  }

  // Each slab of a panel is dequantised into the cache, for the kernel that multiplies reals.
  void multiply_slabs(Addresses addresses, Range rows, Range columns) const {
    constexpr Index longest_run = 16;
    alignas(64) float slab[(most_slab_depth + longest_run) * simd::widest_panel];
    const Index depth = weights_.depth;
    const Index slabs = divide_up(depth, most_slab_depth);
    for (Index index = 0; index < slabs; ++index) {
      const Range own = tiled::share_of(depth, index, slabs, longest_run);
      const auto strip =
          simd::one_strip(tiled::floats_at(addresses, input_slot) + rows.begin * depth + own.begin, depth, own.size());
      for (Index column = columns.begin; column < columns.end; column += quantized_.panel) {
        const Index count = std::min(quantized_.panel, columns.end - column);
        float* const output = tiled::output_of(addresses) + rows.begin * weights_.columns + column;
        simd::Finish finish = finish_at(addresses, rows.begin, column);
        if (index > 0) finish.residual = output;
        if (index + 1 < slabs) finish = {.residual = finish.residual, .residual_stride = finish.residual_stride};
        quantized_.dequantize_panel(weights_.format, panel_at(addresses, column), own.begin, own.size(),
                                    simd::round_up(count, routines_.lanes), slab);
        routines_.multiply({.a = strip,
                            .b = slab,
                            .c = output,
                            .c_stride = weights_.columns,
                            .rows = rows.size(),
                            .columns = count,
                            .finish = finish});
      }
    }
  }

  void multiply_codes(Addresses addresses, Range rows, Range columns, std::byte* scratch) const {
    const simd::BlockFormat& format = weights_.format;
    auto* const reals = reinterpret_cast<float*>(scratch);
    const simd::BlockRows blocks{reinterpret_cast<std::int8_t*>(reals + 2 * rows.size() * format.blocks), reals,
                                 reals + rows.size() * format.blocks};
    for (Index i = 0; i < rows.size(); ++i) {
      const float* const row = tiled::floats_at(addresses, input_slot) + (rows.begin + i) * weights_.depth;
      if (quantizes_rows_) {
        quantized_.quantize_blocks(
            row, weights_.depth, format.block,
            {blocks.codes + i * padded_depth_, blocks.scales + i * format.blocks, blocks.sums + i * format.blocks});
      } else {
        std::fill(std::copy_n(row, weights_.depth, reals + i * padded_depth_), reals + (i + 1) * padded_depth_, 0);
      }
    }
    alignas(64) float sums[simd::most_summed_rows * simd::widest_panel];
    for (Index column = columns.begin; column < columns.end; column += quantized_.panel) {
      if (quantizes_rows_)
        quantized_.multiply_block_rows(format, panel_at(addresses, column), blocks, rows.size(), sums);
      for (Index i = 0; i < rows.size() && !quantizes_rows_; ++i) {
        quantized_.multiply_real_row(format, panel_at(addresses, column), reals + i * padded_depth_,
                                     sums + i * quantized_.panel);
      }
      store_sums(addresses, rows, {column, std::min(columns.end, column + quantized_.panel)}, sums);
    }
    if (const Activation* activation = finish_at(addresses, 0, 0).activation) {
      routines_.activate(*activation, tiled::output_of(addresses) + rows.begin * weights_.columns + columns.begin,
                         weights_.columns, rows.size(), columns.size());
    }
  }

  void store_sums(Addresses addresses, Range rows, Range columns, float* sums) const {
    for (Index row = rows.begin; row < rows.end; ++row, sums += quantized_.panel) {
      const simd::Finish finish = finish_at(addresses, row, columns.begin);
      for (const float* addend : {finish.bias, finish.residual}) {
        if (addend != nullptr) std::transform(sums, sums + columns.size(), addend, sums, std::plus());
      }
      std::copy_n(sums, columns.size(), tiled::output_of(addresses) + row * weights_.columns + columns.begin);
    }
  }

  const simd::Routines& routines_;
  const simd::QuantizedRoutines& quantized_;
  BlockWeights weights_;
  Index rows_;
  Index padded_depth_;
  bool quantizes_rows_;  // Only where the file allows it.
  tiled::Grid grid_;
  Index scratch_bytes_ = 0;  // For each thread.
  tiled::EpilogueOperands tail_;
};

KernelChoice gather_columns(const Call& call, const BlockWeights& weights, const Tuning& tuning) {
  KernelChoice choice{.name = "quantized:gather", .outputs = {row_major(call.outputs[0].shape())}};
  choice.fault = {.code = ErrorCode::invalid_argument,
                  .cause = concat("an index is out of range for a table of ", weights.columns, " rows"),
                  .mend = concat("keep each from ", -weights.columns, " to ", weights.columns - 1)};
  tiled::add_read(choice, call.inputs[1], row_major(call.inputs[1].shape()));
  choice.operands.emplace_back(weights.packed(*tuning.routines));
  const Index count = call.inputs[1].type.count();
  const int parts = tiled::threads_for(16.0 * static_cast<double>(count * weights.depth), count, tuning.threads);
  choice.kernel = tiled::stateless(
      [=, dtype = call.inputs[1].dtype(), panel = tuning.routines->quantized->panel](Addresses addresses) {
        const auto index_at = [&](Index i) {
          return dtype == DType::int32 ? reinterpret_cast<const std::int32_t*>(addresses[0])[i]
                                       : reinterpret_cast<const Index*>(addresses[0])[i];
        };
        for (Index i = 0; i < count; ++i) {
          if (index_at(i) >= -weights.columns && index_at(i) < weights.columns) continue;
          *reinterpret_cast<std::uint32_t*>(addresses.back()) = 1;
          return;
        }
        parallel_for(parts, [&](int part) {
          const Range own = tiled::share_of(count, part, parts);
          for (Index i = own.begin; i < own.end; ++i) {
            weights.dequantize_column(addresses[1], panel, (index_at(i) + weights.columns) % weights.columns,
                                      tiled::output_of(addresses) + i * weights.depth);
          }
        });
      });
  return choice;
}

}  // namespace

bool keeps_blocks(const Call& call) {
  if (call.outputs[0].dtype() != DType::float32 || !BlockWeights::of(call)) return false;
  return call.is("com.microsoft.GatherBlockQuantized") ||
         (call.inputs[0].dtype() == DType::float32 && epilogue_of({call}));
}

bool fuses_blocks(const Group& group) { return keeps_blocks(group.front()) && epilogue_of(group); }

std::optional<KernelChoice> choose_blocks(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (!keeps_blocks(call)) return std::nullopt;
  BlockWeights weights = BlockWeights::of(call).value();
  if (group.size() == 1 && call.is("com.microsoft.GatherBlockQuantized")) return gather_columns(call, weights, tuning);
  const std::optional<Epilogue> epilogue = epilogue_of(group);
  if (!epilogue) return std::nullopt;
  KernelChoice choice;
  const auto kernel = std::make_shared<const BlockProduct>(call, std::move(weights), *epilogue, tuning, choice);
  choice.kernel = tiled::stateless([kernel](Addresses addresses) { (*kernel)(addresses); });
  return choice;
}

}  // namespace tandem::cpu::quantized
