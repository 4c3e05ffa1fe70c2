// The innermost loops for quantised tensors. Every sum of integers is exact.
#pragma once

#include <tandem/tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace tandem::cpu::simd {

using Index = std::int64_t;

// The most rows and columns of the sums that a routine gives at once. They lie `panel` apart.
inline constexpr Index most_summed_rows = 64;
inline constexpr Index widest_panel = 32;

// Integer products take four neighbouring codes of a row in each step, and eight neighbouring steps make a run.
inline constexpr Index step_depth = 4;
inline constexpr Index run_steps = 8;
inline constexpr Index run_depth = run_steps * step_depth;

// What a packed panel of integer weights starts with. Unsigned weights and their zero points are stored less 128.
struct PanelHeader {
  std::int8_t zeros[widest_panel];
  std::int32_t depth;
  bool has_zeros;
};

// Rows of unsigned codes. Run or tap i of a row starts `offsets[i]` bytes into it. A last, partial run is read whole.
struct CodeRows {
  std::span<const std::uint8_t* const> rows;
  std::span<const std::int32_t> offsets;
  std::int32_t zero = 0;
  std::byte* scratch = nullptr;  // Aligned to 64 bytes.
};

// Turns reals into 8-bit codes: they are rounded, kept within the bounds, and `zero` is added.
struct CodeRounding {
  float low = 0;
  float high = 0;
  std::int32_t zero = 0;
  bool is_signed = false;
};

// What becomes of a block of sums. Pointers for each column have a whole panel of elements.
struct Requantization {
  enum class Output { integers, reals, codes };

  const std::int32_t* sums = nullptr;
  Index rows = 0;
  Index columns = 0;

  Output output = Output::integers;
  std::byte* to = nullptr;
  Index stride = 0;  // Of `to` and of the residual, in elements.

  // A real is sum * scale + shift + residual.
  const float* scales = nullptr;
  const float* shifts = nullptr;
  const float* residual = nullptr;
  CodeRounding rounding = {};

  // If set, the rounded reals, times `own_factor`, and these codes less their zero, times their factor, are added and
  // rounded again. The codes are read as unsigned, after an exclusive or with `flip`.
  const std::uint8_t* addend = nullptr;
  std::uint8_t addend_flip = 0;
  float addend_zero = 0;
  float addend_factor = 0;
  float own_factor = 0;
  CodeRounding sum_rounding = {};
};

// Weights that have a scale for each block of a column. A packed panel has, for each block, the scales, any zero
// points, and then a word of 32 bits for each column and each run of codes that fills one.
struct BlockFormat {
  enum class Zeros { uniform, bytes, reals };

  int bits = 4;     // 2, 4, 8 or 16.
  Index block = 0;  // A multiple of the codes in a word.
  Index blocks = 0;
  DType scales = DType::float32;  // Or a 16-bit real.
  Zeros zeros = Zeros::uniform;
  float zero = 0;                 // If it is uniform.
  const float* values = nullptr;  // What each code stands for, or null if it stands for itself.

  Index codes_per_word() const { return 32 / bits; }
  Index scale_bytes() const { return scales == DType::float32 ? 4 : 2; }
  Index zero_bytes() const { return zeros == Zeros::uniform ? 0 : zeros == Zeros::bytes ? 1 : 4; }
  Index block_bytes(Index panel) const { return panel * (scale_bytes() + zero_bytes() + block * bits / 8); }

  // Where the code at this place of a run starts in its word. Four neighbours have one byte each.
  static constexpr int shift_of(int bits, int place) {
    return bits == 16 ? 16 * place : place % 4 * 8 + place / 4 * bits;
  }
};

// Rows of activations, rounded to 8 bits in the blocks of one BlockFormat, and interleaved.
struct RoundedRows {
  std::byte* data;  // Aligned to 4 bytes, with rounded_row_bytes for each row.
  Index count;
};

struct QuantizedRoutines {
  Index panel;  // The columns that are multiplied at once.

  Index (*panel_bytes)(Index depth);
  Index (*scratch_bytes)(Index rows, Index depth);
  // `weights` holds, for each column of a panel, `depth` codes and then its zero point.
  void (*pack_panel)(const std::int8_t* weights, Index depth, std::byte* packed);
  // Fills the rows' scratch with what `multiply` must know of them, for any number of panels.
  void (*measure)(const CodeRows&, Index depth);
  // The sums of the codes less their zero point, times the weights as they are stored.
  void (*multiply)(const CodeRows&, const std::byte* packed, std::int32_t* sums);

  // For a depthwise convolution, whose `offsets` are those of its taps. Their number is even. `weights` holds, for each
  // tap, a panel of weights less their zero points. A packed panel has its column sums, and then its weights.
  void (*pack_taps)(const std::int16_t* weights, Index taps, std::byte* packed);
  void (*depthwise)(const CodeRows&, Index first_channel, const std::byte* packed, std::int32_t* sums);

  void (*requantize)(const Requantization&);
  std::int32_t (*sum_of_codes)(const std::uint8_t* codes, Index count);

  // Widens the bounds to hold the reals. NaN makes the upper one NaN.
  void (*widen_range)(const float* reals, Index count, float& low, float& high);
  void (*quantize)(const float* reals, Index count, float scale, const CodeRounding&, std::uint8_t* codes);

  // For blocks of 16 codes or a multiple of 32, of up to 8 bits, which stand for themselves. The row has `depth` reals.
  Index (*rounded_row_bytes)(const BlockFormat&);
  void (*round_row)(const BlockFormat&, const float* row, Index depth, const RoundedRows&, Index index);
  // These take neighbouring panels, and give for each row the sums of all their columns. A real row has whole blocks.
  void (*multiply_by_rounded_rows)(const BlockFormat&, const std::byte* packed, Index panels, const RoundedRows&,
                                   float* sums);
  void (*multiply_by_real_row)(const BlockFormat&, const std::byte* packed, Index panels, const float* row,
                               float* sums);

  // Writes `depth` rows of one packed panel from `first`, each of `width` reals.
  void (*dequantize_panel)(const BlockFormat&, const std::byte* packed, Index first, Index depth, Index width,
                           float* to);
};

// Null unless they are built for this target of Highway.
const QuantizedRoutines* quantized_routines_for(std::int64_t target);

}  // namespace tandem::cpu::simd
