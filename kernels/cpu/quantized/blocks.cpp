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

bool rounds_rows(const Call& call) {
  return call.attrs.has("accuracy_level") && call.attrs.integer("accuracy_level") == 4;
}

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
  std::optional<Epilogue> epilogue = match_real_epilogue("MatMul", head.inputs[1], product, rest, Factor::taken);
  return epilogue && !epilogue->affine.scales() ? epilogue : std::nullopt;
}

// What both kinds of product have. The operands are the rows, the packed weights, and then the epilogue's.
class BlockProduct {
 protected:
  BlockProduct(const Call& call, BlockWeights weights, const Epilogue& epilogue, const Tuning& tuning,
               KernelChoice& choice)
      : routines_(*tuning.routines),
        quantized_(*routines_.quantized),
        weights_(std::move(weights)),
        rows_(call.outputs[0].type.count() / weights_.columns),
        work_(static_cast<double>(rows_ + 1) * static_cast<double>(weights_.depth * weights_.columns) / 2),
        threads_(tiled::threads_for(work_, rows_ * weights_.columns, tuning.threads)) {
    choice.name = "quantized:blocks";
    choice.outputs = {row_major(call.outputs[0].shape())};
    tiled::add_read(choice, call.inputs[0], row_major(call.inputs[0].shape()));
    choice.operands.emplace_back(weights_.packed(routines_));
    tail_ = tiled::EpilogueOperands(choice, epilogue, choice.outputs[0], true);
  }

  const float* row_at(Addresses addresses, Index row) const {
    return tiled::floats_at(addresses, 0) + row * weights_.depth;
  }

  const std::byte* panel_at(Addresses addresses, Index column) const {
    return addresses[1] + column / quantized_.panel * weights_.panel_bytes(quantized_.panel);
  }

  float* output_at(Addresses addresses, Index row, Index column) const {
    return tiled::output_of(addresses) + row * weights_.columns + column;
  }

  simd::Finish finish_at(Addresses addresses, Index row, Index column) const {
    simd::Finish finish = tail_.at(addresses, row * weights_.columns + column, weights_.columns);
    if (finish.bias != nullptr) finish.bias += column;
    return finish;
  }

  const simd::Routines& routines_;
  const simd::QuantizedRoutines& quantized_;
  BlockWeights weights_;
  Index rows_;
  double work_;
  int threads_;
  tiled::EpilogueOperands tail_;
};

// Dequantises each slab of a panel into the cache, for the kernel that multiplies reals.
class SlabProduct : BlockProduct {
 public:
  SlabProduct(const Call& call, BlockWeights weights, const Epilogue& epilogue, const Tuning& tuning,
              KernelChoice& choice)
      : BlockProduct(call, std::move(weights), epilogue, tuning, choice),
        grid_(rows_, least_rows_per_thread, weights_.columns, quantized_.panel, threads_) {}

  void operator()(Addresses addresses) const {
    parallel_for(grid_.parts(), [&](int part) {
      const Range rows = grid_.rows(part);
      const Index most = std::max<Index>(96, cached_row_floats / std::min(weights_.depth, most_slab_depth));
      const Index pieces = divide_up(rows.size(), most);
      for (Index piece = 0; piece < pieces; ++piece)
        multiply(addresses, rows.share(piece, pieces, 6), grid_.columns(part));
    });
  }

 private:
  void multiply(Addresses addresses, Range rows, Range columns) const {
    constexpr Index longest_run = 16;
    alignas(64) float slab[(most_slab_depth + longest_run) * simd::widest_panel];
    const Index depth = weights_.depth;
    const Index slabs = divide_up(depth, most_slab_depth);
    for (Index index = 0; index < slabs; ++index) {
      const Range own = tiled::share_of(depth, index, slabs, longest_run);
      const auto strip = simd::one_strip(row_at(addresses, rows.begin) + own.begin, depth, own.size());
      for (Index column = columns.begin; column < columns.end; column += quantized_.panel) {
        const Index count = std::min(quantized_.panel, columns.end - column);
        float* const output = output_at(addresses, rows.begin, column);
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

  tiled::Grid grid_;
};

// Multiplies by the codes where they lie. The rows are first made ready in the workspace: rounded to 8 bits where the
// file allows it, and else padded to whole blocks. Then the threads share out the panels of each band of rows.
class CodeProduct : BlockProduct {
 public:
  CodeProduct(const Call& call, BlockWeights weights, const Epilogue& epilogue, const Tuning& tuning,
              KernelChoice& choice)
      : BlockProduct(call, std::move(weights), epilogue, tuning, choice),
        rounds_(rounds_rows(call)),
        row_bytes_(rounds_ ? quantized_.rounded_row_bytes(weights_.format)
                           : 4 * weights_.format.blocks * weights_.format.block),
        bands_(divide_up(rows_, simd::most_summed_rows)),
        panels_(divide_up(weights_.columns, quantized_.panel)),
        readying_parts_(tiled::threads_for(16.0 * static_cast<double>(rows_ * weights_.depth), rows_, threads_)),
        parts_(static_cast<int>(std::min<Index>(threads_, bands_ * panels_))),
        pieces_(tiled::pieces_for(work_, parts_)) {
    choice.workspace_bytes = rows_ * row_bytes_;
    if (rounds_) choice.name += "_in_8_bits";
    choice.slowdown = rounds_ ? 0.5 : 1;
  }

  void operator()(Addresses addresses) const {
    parallel_for(readying_parts_,
                 [&](int part) { make_ready(addresses, tiled::share_of(rows_, part, readying_parts_)); });
    tiled::in_parallel_pieces(parts_, pieces_, [&](int part, int piece) {
      const Range own = tiled::share_of(bands_ * panels_, part, parts_).share(piece, pieces_, 4);
      for (Index at = own.begin; at < own.end;) {
        const Range rows = band(at / panels_);
        const Index first = at % panels_;
        const Index count = std::min({own.end - at, panels_ - first, most_sums / (rows.size() * quantized_.panel)});
        multiply(addresses, rows, first * quantized_.panel, count);
        at += count;
      }
    });
  }

 private:
  static constexpr Index most_sums = 4096;  // They stay in the first-level cache.

  Range band(Index index) const { return tiled::share_of(rows_, index, bands_, 4); }

  std::byte* ready_row(Addresses addresses, Index row) const {
    return reinterpret_cast<std::byte*>(tiled::workspace_of(addresses)) + row * row_bytes_;
  }

  void make_ready(Addresses addresses, Range own) const {
    for (Index index = 0; index < bands_; ++index) {
      const Range rows = band(index);
      for (Index row = std::max(own.begin, rows.begin); row < std::min(own.end, rows.end); ++row) {
        if (rounds_) {
          quantized_.round_row(weights_.format, row_at(addresses, row), weights_.depth,
                               {ready_row(addresses, rows.begin), rows.size()}, row - rows.begin);
        } else {
          auto* const reals = reinterpret_cast<float*>(ready_row(addresses, row));
          std::fill(std::copy_n(row_at(addresses, row), weights_.depth, reals), reals + row_bytes_ / 4, 0);
        }
      }
    }
  }

  void multiply(Addresses addresses, Range rows, Index column, Index panels) const {
    alignas(64) float sums[most_sums];
    const std::byte* const packed = panel_at(addresses, column);
    const Index width = panels * quantized_.panel;
    if (rounds_)
      quantized_.multiply_by_rounded_rows(weights_.format, packed, panels,
                                          {ready_row(addresses, rows.begin), rows.size()}, sums);
    for (Index i = 0; i < rows.size() && !rounds_; ++i) {
      quantized_.multiply_by_real_row(weights_.format, packed, panels,
                                      reinterpret_cast<const float*>(ready_row(addresses, rows.begin + i)),
                                      sums + i * width);
    }
    routines_.finish(finish_at(addresses, rows.begin, column), sums, width, output_at(addresses, rows.begin, column),
                     weights_.columns, rows.size(), std::min(width, weights_.columns - column));
  }

  bool rounds_;
  Index row_bytes_;
  Index bands_;
  Index panels_;
  int readying_parts_;
  int parts_;
  int pieces_;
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
  const bool reads_codes = rounds_rows(call) || call.outputs[0].type.count() <= most_lone_rows * weights.columns;
  choice.kernel =
      tiled::stateless(reads_codes ? Launch(CodeProduct(call, std::move(weights), *epilogue, tuning, choice))
                                   : Launch(SlabProduct(call, std::move(weights), *epilogue, tuning, choice)));
  return choice;
}

}  // namespace tandem::cpu::quantized
