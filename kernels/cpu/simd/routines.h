// The innermost loops, written once with Highway and compiled for each instruction set. They run on the calling
// thread; kernels/cpu/tiled/ cuts the work into pieces for them.
#pragma once

#include <tandem/tensor.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/activation.h"
#include "kernels/cpu/simd/quantized.h"

namespace tandem::cpu::simd {

constexpr Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return divide_up(count, unit) * unit; }

// result = activation(sum + bias + residual) * factor, where each may be null. The residual may be the result's own
// memory.
struct Finish {
  const float* bias = nullptr;      // One for each column.
  const float* residual = nullptr;  // Indexed as the result is, but for its row stride.
  Index residual_stride = 0;
  const Activation* activation = nullptr;
  const float* factor = nullptr;  // Indexed as the result is. Only `multiply` and `finish` apply it.
};

// A matrix of weights before it is packed.
template <class T>
struct Matrix {
  const T* data = nullptr;
  Index depth = 0;
  Index columns = 0;
  Index depth_stride = 0;
  Index column_stride = 0;
  const float* column_scales = nullptr;  // Or null, as it is for 16-bit weights.
};

using Weights = Matrix<float>;

// A packed matrix times a number.
struct Term {
  const float* packed;
  float factor;
};

// c += a times b. Each is row-major within a square of `side`, and what lies past its size there is read and spoilt.
template <class T>
struct Block {
  static constexpr Index side = 144;
  static constexpr Index stride = side + 8;  // Spreads a column over the sets of the cache.
  static constexpr int row_unit = 4;

  const T* a;
  const T* b;
  T* c;
  Index rows;
  Index depth;
  Index columns;
};

// Neighbouring columns of a matrix, whose rows lie `stride` apart and may overlap.
struct Strip {
  const float* data;
  Index stride;
  Index depth;
};

inline constexpr std::size_t most_strips = 13;
inline constexpr std::size_t most_interleaved = 4;

inline std::array<Strip, 1> one_strip(const float* data, Index stride, Index depth) {
  return {{{data, stride, depth}}};
}

// Columns [first_column, end_column) of c = finish(a times b). The first is a multiple of the panel.
struct Product {
  std::span<const Strip> a;       // From left to right; none is empty.
  bool may_be_sparse = false;     // Then `a` is sampled, and its zeros are skipped if they are many.
  const void* b = nullptr;        // Packed.
  DType b_type = DType::float32;  // Or a 16-bit real.
  bool b_is_finite = false;       // If that is known, weights that meet only zeros are not even read.
  float* c = nullptr;
  Index c_stride = 0;
  Index rows = 0;
  Index columns = 0;
  Index first_column = 0;
  Index end_column = columns;
  Finish finish = {};
  const void* next_b = nullptr;  // The packed matrix of the same size that is needed next, to be fetched meanwhile.
};

// Columns [first_column, end_column) of a product in which each `group_columns` columns have `depth` inputs to
// themselves. The first is a multiple of the panel, and a group is whole vectors.
struct GroupedProduct {
  static constexpr Index most_depth = 512;

  const float* a = nullptr;
  Index a_stride = 0;
  const float* b = nullptr;  // Packed as a matrix of `depth` rows, from the first column on.
  float* c = nullptr;
  Index c_stride = 0;
  Index rows = 0;
  Index depth = 0;
  Index group_columns = 0;
  Index first_column = 0;
  Index end_column = 0;
  bool adds = false;              // To what `c` holds.
  const float* next_b = nullptr;  // As in a Product.
};

// A matrix for each head, whose rows are contiguous and of float32 or of 16-bit reals.
struct HeadMatrices {
  const void* first = nullptr;
  DType dtype = DType::float32;
  Index heads = 0;
  Index rows = 0;
  Index columns = 0;
  Index head_stride = 0;
  Index row_stride = 0;
};

// A few rows against each of some matrices that are read once, where they lie, so that packing them would not pay.
struct FewRows {
  HeadMatrices matrices = {};
  Index group = 0;  // So many neighbouring inputs and outputs belong to each matrix.
  const float* inputs = nullptr;
  Index input_stride = 0;
  float* outputs = nullptr;
  Index output_stride = 0;
};

// Of the scores of a row so far: the greatest, and the sum of exp(score - peak).
struct RunningSoftmax {
  float peak;
  float total;
};

// Further scores of a row, each of which is yet to be scaled and masked.
struct MoreScores {
  float* scores;
  Index count;
  float scale;
  const float* mask;  // Or null.
  float* mean;        // Of the values so far, by their shares.
  Index width;
};

// A run of output pixels whose windows all have the same taps inside a channels-last image. At least `lanes` channels.
struct Taps {
  const float* const* inputs = nullptr;   // For each tap, where it lies for the first pixel.
  const float* const* weights = nullptr;  // For each tap, one weight per channel. A pool has none.
  Index count = 0;
  Index input_step = 0;  // From one output pixel to the next.
  Index pixels = 0;
  Index channels = 0;
  float* output = nullptr;
  Index output_step = channels;
};

// Rows of a depthwise convolution whose windows are 3, 5 or 7 pixels wide and 1 or 2 apart, so that they share loads.
// None reaches past the image by more than half. At least `lanes` filters, and `least_pixels`.
struct SlidingRows {
  static constexpr Index least_pixels = 7;

  // A grouped convolution will do too, if its windows are 3 wide. Then a group is whole vectors of filters, or a vector
  // is whole groups that have as many inputs as filters.
  static bool suits_groups(Index depth, Index group_filters, Index lanes) {
    return depth > 1 && (group_filters % lanes == 0 || (depth == group_filters && lanes % depth == 0));
  }

  const float* const* inputs = nullptr;  // The rows under the windows, from the top; null for padding.
  Index height = 0;                      // Of a window.
  Index width = 0;
  Index stride = 0;
  Index pad = 0;
  Index input_pixels = 0;
  Index pixels = 0;
  Index channels = 0;
  Index filters = 0;
  Index depth = 1;  // The channels of a group.
  // By vector of filters, row of the window, channel of the group and column. The last vector steps back to be whole.
  const float* weights = nullptr;
  float* output = nullptr;
  Index output_stride = 0;
  Index rows = 1;       // Up to Routines::sliding_rows.
  Index step_down = 0;  // Of the windows, in `inputs`. With two rows, less than their height.
};

// Two rows of a depthwise convolution of stride 1, whose pixels are one vector of channels and lie side by side.
struct PlaneRows {
  const float* plane;  // Padded to the left and right.
  Index plane_rows;
  Index row_stride;
  Index top;  // The row under the first tap of the upper windows. It may lie outside the plane.
  const float* weights;
  Index height;  // Of a window.
  Index width;
  Index pixels;  // In each row of the sums.
  float* sums;
};

// Winograd's F(m x n, 3 x 3) multiplies at m + 2 rows of n + 2 positions. Those of a side of 2 are the first four of a
// side of 4, and have the same weights. At least `lanes` channels.
struct WinogradRoutines {
  struct Positions {
    float* first;
    Index stride;
    Index row_length;  // In positions.
  };

  // `pixels` lists those of a tile, row by row. Also gives the sum of the squares in each channel.
  void (*transform_input)(const float* const* pixels, Index channels, const Positions&, float* squares);

  // Writes the first `height` rows and `width` columns of a tile. It works in place only on whole vectors.
  struct OutputTile {
    float* first;
    Index row_stride;
    Index pixel_stride;
    Index height;
    Index width;
  };
  void (*transform_output)(const Positions&, Index channels, const OutputTile&, const Finish&);
};

// A tile, and samples of it. Energy is the sum of squares, each times its channel's importance.
struct TileEnergy {
  const float* squares;                   // Of the tile, for each channel.
  std::span<const float* const> samples;  // Up to 36 pixels, in fours.
  Index pooled;                           // So many fours in a row add up, place by place.
  Index spared;                           // So many of the weakest samples do not count.
  const float* importances;
  Index channels;
  Index depth;  // Each group of so many channels is judged by itself. At least `lanes`.
  float most_ratio;
};

// F(4, 3) and F(4, 4) along one axis multiply at 6 and 7 positions, which lie `stride` apart. At least `lanes`
// channels.
struct Winograd1dRoutines {
  // Takes a pixel for each position. Given the channels' importances, it also finds the energies of the first four.
  void (*transform_input)(const float* const* pixels, Index channels, float* positions, Index stride,
                          const float* importances, float* energies);

  // Writes up to four pixels, and reads the residual with the same stride. It works in place only on whole vectors.
  void (*transform_output)(const float* positions, Index stride, Index channels, float* first, Index pixel_stride,
                           Index pixels, const Finish&);
};

struct Routines {
  const char* instruction_set;
  Index lanes;
  Index panel;  // The columns that are multiplied at once.
  Index sliding_rows;

  void (*pack)(const Weights&, float* packed);
  void (*pack_halves)(const Matrix<std::uint16_t>&, std::uint16_t* packed);
  // Takes an element from each strip in turn. They are equally deep, and at least `lanes`.
  void (*interleave)(std::span<const Strip> strips, Index rows, float* to);
  // Packs, as a matrix of its own, the panel at `column` of the sum of the terms.
  void (*combine_panel)(std::span<const Term> terms, Index depth, Index columns, Index column, float* packed);
  void (*multiply)(const Product&);
  void (*multiply_groups)(const GroupedProduct&);
  void (*dot_rows)(const FewRows&);  // Each input times its matrix's transpose.
  void (*mix_rows)(const FewRows&);  // Adds each input times its matrix to its output.
  // Turns the scores into their shares of the new total, and scales the mean down to the share of the earlier ones.
  void (*extend_softmax)(const MoreScores&, RunningSoftmax&);
  // A softmax in place, but for the division by each row's total. The rows are padded to whole vectors, and to a
  // multiple of four in number. It gives 0 for powers below 4e-31, which would soon be subnormal and make later
  // products slow.
  void (*exponentiate)(float* scores, Index rows, Index length, float* totals);
  void (*multiply_doubles)(const Block<double>&);
  void (*multiply_integers)(const Block<std::uint64_t>&);  // They wrap.

  void (*depthwise)(const Taps&, const Finish&);  // With no residual.
  void (*slide_windows)(const SlidingRows&, const Finish&);
  void (*convolve_plane)(const PlaneRows&);
  void (*maximum)(const Taps&);  // Keeps NaN.

  // In place, from an array of `count` weights for each tap to one for each position. `count` is whole vectors.
  void (*transform_weights)(float* first, Index count, Index stride, Index side);
  WinogradRoutines winograd[2][2];  // By height and width: 2 or 4.
  Winograd1dRoutines winograd_3_taps;
  Winograd1dRoutines winograd_4_taps;
  // By how much the weakest sample's energy passes its due share of the tile's, in the worst group. It is negative if
  // any energy is not finite.
  float (*energy_margin)(const TileEnergy&);

  void (*finish)(const Finish&, const float* sums, Index sums_stride, float* result, Index stride, Index rows,
                 Index length);
  void (*activate)(const Activation&, float* first, Index stride, Index rows, Index length);

  // Each of these takes rows of `length` that lie end to end, and may work in place.
  void (*softmax)(const float* from, float* to, Index rows, Index length);
  void (*log_softmax)(const float* from, float* to, Index rows, Index length);
  using Normalize = void (*)(const float* from, float* to, Index rows, Index length, const float* scale,
                             const float* bias, float epsilon);
  Normalize normalize;
  Normalize normalize_rms;  // Does not subtract the mean.

  const QuantizedRoutines* quantized;

  Index packed_count(Index depth, Index columns) const { return depth * round_up(columns, lanes); }
};

// For each instruction set that this processor has, the best first.
const std::vector<Routines>& supported_routines();

}  // namespace tandem::cpu::simd
