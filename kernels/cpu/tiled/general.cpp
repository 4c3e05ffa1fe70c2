// Products and convolutions of any element type. Each thread converts square blocks of both factors to double or to
// 64-bit integers, whatever their type and layout, and multiplies those.

#include <cstdlib>

#include "graph/ops/nn/window.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/matrix_product.h"
#include "kernels/portable/array.h"

namespace tandem::cpu::tiled {
namespace {

constexpr double least_general_work = 4096;  // The portable kernels finish less before the blocks are filled.
constexpr Index block_side = simd::Block<double>::side;
constexpr Index block_stride = simd::Block<double>::stride;
constexpr Index block_elements = block_side * block_stride;

// Matrices of any type: the first element of each, and the steps within one.
struct Stack {
  Slot slot = no_slot;
  DType dtype = DType::float32;
  Shape batch = {};  // Numbers the matrices, as the next does their first elements.
  Strides batch_strides = {};
  Index row_stride = 0;
  Index column_stride = 0;

  Index offset(Index matrix, Index row, Index column) const {
    Index place = row * row_stride + column * column_stride;
    for (std::size_t axis = batch.size(); axis-- > 0; matrix /= batch[axis]) {
      place += matrix % batch[axis] * batch_strides[axis];
    }
    return place;
  }
};

// For a convolution, the second factor has a row for each channel and tap, and a column for each output pixel.
struct Windows {
  Window window;
  Shape sizes;  // Of the input's spatial axes, as are the strides.
  Strides strides;
};

// output = alpha * a b + beta * addend
struct GeneralProduct {
  Stack a;
  Stack b;
  Stack addend;
  Stack output;
  Index rows = 0;
  Index depth = 0;
  Index columns = 0;
  float alpha = 1;
  float beta = 1;
  std::optional<Windows> windows = {};

  Index matrices() const { return TensorType{.shape = output.batch}.count(); }
  Index blocks() const { return matrices() * divide_up(rows, block_side) * divide_up(columns, block_side); }
};

// T is double or std::uint64_t.
template <class T>
class BlockMultiplier {
 public:
  BlockMultiplier(const GeneralProduct& product, void (*multiply)(const simd::Block<T>&), Addresses addresses, T* room)
      : product_(product),
        multiply_(multiply),
        addresses_(addresses),
        a_(room),
        b_(a_ + block_elements),
        c_(b_ + block_elements) {}

  void compute(Index block) const {
    const Index across = divide_up(product_.columns, block_side);
    const Index down = divide_up(product_.rows, block_side);
    const Index matrix = block / across / down;
    const Range rows = share_of(product_.rows, block / across % down, down);
    const Range columns = part_of(product_.columns, block % across);
    for (Index row = 0; row < round_up(rows.size(), simd::Block<T>::row_unit); ++row) {
      std::fill_n(c_ + row * block_stride, block_side, T{0});
      if (row >= rows.size()) std::fill_n(a_ + row * block_stride, block_side, T{0});
    }
    for (Index step = 0; step * block_side < product_.depth; ++step) {
      const Range depth = part_of(product_.depth, step);
      read_block(product_.a, matrix, rows, depth, a_);
      product_.windows ? read_windows(matrix, depth, columns) : read_block(product_.b, matrix, depth, columns, b_);
      // What an earlier kernel left there might be subnormal, which is slow.
      for (Index row = 0; row < depth.size() && step == 0; ++row) {
        std::fill(b_ + row * block_stride + columns.size(), b_ + row * block_stride + block_side, T{0});
      }
      multiply_({a_, b_, c_, rows.size(), depth.size(), columns.size()});
    }
    write_block(matrix, rows, columns);
  }

 private:
  static Range part_of(Index count, Index part) {
    return {part * block_side, std::min(count, (part + 1) * block_side)};
  }

  void read_run(const Stack& from, Index first, Index stride, Index count, T* to, Index to_stride = 1) const {
    const auto copy = [&]<class Element>(Element /*type*/) {
      const Element* elements = reinterpret_cast<const Element*>(addresses_[from.slot]) + first;
      for (Index i = 0; i < count; ++i) to[i * to_stride] = static_cast<T>(elements[i * stride]);
    };
    if constexpr (std::is_floating_point_v<T>) {
      if (from.dtype == DType::float64) return copy(double{});
      if (from.dtype == DType::float32) return copy(float{});
    } else {
      if (from.dtype == DType::int64) return copy(std::int64_t{});
      if (from.dtype == DType::int32) return copy(std::int32_t{});
    }
    for (Index i = 0; i < count; ++i) {
      to[i * to_stride] = portable::load<T>(from.dtype, addresses_[from.slot], first + i * stride);
    }
  }

  // Goes along whichever axis is closer in memory.
  void read_block(const Stack& from, Index matrix, Range rows, Range columns, T* to) const {
    const Index first = from.offset(matrix, rows.begin, columns.begin);
    if (columns.size() == 1 || (rows.size() > 1 && std::abs(from.row_stride) < std::abs(from.column_stride))) {
      for (Index j = 0; j < columns.size(); ++j) {
        read_run(from, first + j * from.column_stride, from.row_stride, rows.size(), to + j, block_stride);
      }
    } else {
      for (Index i = 0; i < rows.size(); ++i) {
        read_run(from, first + i * from.row_stride, from.column_stride, columns.size(), to + i * block_stride);
      }
    }
  }

  // Each run of pixels along the last axis is read at once.
  void read_windows(Index matrix, Range rows, Range pixels) const {
    const auto& [window, sizes, strides] = *product_.windows;
    const Index width = window.output.back();
    const Index step = window.strides.back();
    for (Index row = rows.begin; row < rows.end; ++row) {
      T* to = b_ + (row - rows.begin) * block_stride;
      std::fill_n(to, pixels.size(), T{0});
      for (Index pixel = pixels.begin, length = 0; pixel < pixels.end; pixel += length, to += length) {
        length = std::min(pixels.end - pixel, width - pixel % width);
        Range inside{0, length};
        Index place = 0;
        Index tap = row;
        Index rest = pixel;
        for (std::size_t axis = sizes.size(); axis-- > 0; tap /= window.kernel[axis], rest /= window.output[axis]) {
          const Index position = rest % window.output[axis] * window.strides[axis] - window.pads_begin[axis] +
                                 tap % window.kernel[axis] * window.dilations[axis];
          place += position * strides[axis];
          if (axis + 1 == sizes.size()) {
            inside = {divide_up(std::max<Index>(-position, 0), step),
                      std::min(length, divide_up(std::max<Index>(sizes[axis] - position, 0), step))};
          } else if (position < 0 || position >= sizes[axis]) {
            inside = {};
          }
        }
        if (inside.size() <= 0) continue;
        read_run(product_.b, product_.b.offset(matrix, tap, 0) + place + inside.begin * step * strides.back(),
                 step * strides.back(), inside.size(), to + inside.begin);
      }
    }
  }

  void write_block(Index matrix, Range rows, Range columns) const {
    const bool adds = product_.addend.slot != no_slot;
    if (adds) read_block(product_.addend, matrix, rows, columns, a_);
    const DType dtype = product_.output.dtype;
    auto* const output = addresses_[product_.output.slot];
    const Index corner = product_.output.offset(matrix, rows.begin, columns.begin);
    for (Index row = 0; row < rows.size(); ++row) {
      T* sums = c_ + row * block_stride;
      const T* addends = a_ + row * block_stride;
      const auto alpha = static_cast<T>(product_.alpha);
      const auto beta = static_cast<T>(product_.beta);
      for (Index i = 0; i < columns.size(); ++i) sums[i] = alpha * sums[i] + (adds ? beta * addends[i] : 0);
      const Index first = corner + row * product_.output.row_stride;
      if (size_of(dtype) == sizeof(T)) {
        std::copy_n(sums, columns.size(), reinterpret_cast<T*>(output) + first);
      } else {
        for (Index i = 0; i < columns.size(); ++i) portable::store(dtype, output, first + i, sums[i]);
      }
    }
  }

  const GeneralProduct& product_;
  void (*multiply_)(const simd::Block<T>&);
  Addresses addresses_;
  T* a_;
  T* b_;
  T* c_;
};

Stack stack_of(Slot slot, DType dtype, const Matrices& matrices, const Shape& output) {
  const Shape batch(output.begin(), output.end() - 2);
  const Shape own(matrices.shape.begin(), matrices.shape.end() - 2);
  const Strides strides(matrices.strides.begin(), matrices.strides.end() - 2);
  return {slot, dtype, batch, broadcast_strides(own, strides, batch), matrices.row_stride(), matrices.column_stride()};
}

GeneralProduct as_matrices(const Call& call, KernelChoice& choice) {
  const auto read = [&](std::size_t input) {
    return add_read(choice, call.inputs[input], call.inputs[input].layout.strides);
  };
  const auto [a, b, output] = matrix_product_of(call, call.inputs[0].layout.strides, call.inputs[1].layout.strides);
  GeneralProduct product{.a = stack_of(read(0), call.inputs[0].dtype(), a, output.shape),
                         .b = stack_of(read(1), call.inputs[1].dtype(), b, output.shape),
                         .addend = {},
                         .output = stack_of(no_slot, call.outputs[0].dtype(), output, output.shape),
                         .rows = a.rows(),
                         .depth = a.columns(),
                         .columns = b.columns()};
  if (call.is("Gemm")) {
    product.alpha = call.attrs.real("alpha");
    product.beta = call.attrs.real("beta");
  }
  if (call.has_input(2) && product.beta != 0) {
    const Operand& addend = call.inputs[2];
    const Strides strides = broadcast_strides(addend.shape(), addend.layout.strides, output.shape);
    product.addend = {read(2), addend.dtype(), {}, {}, strides[0], strides[1]};
  }
  return product;
}

// One product for each image and group: its filters times its windows.
GeneralProduct as_filters_by_windows(const Call& call, KernelChoice& choice) {
  const Operand& input = call.inputs[0];
  const Operand& weights = call.inputs[1];
  const Strides& strides = input.layout.strides;
  const Index groups = call.attrs.integer("group");
  const Shape batch{input.shape()[0], groups};
  const Index filters = weights.shape()[0] / groups;
  const Index depth = weights.type.count() / weights.shape()[0];
  const Index pixels = row_major(call.outputs[0].shape())[1];
  GeneralProduct product{
      .a = {add_read(choice, weights, row_major(weights.shape())),
            weights.dtype(),
            batch,
            {0, filters * depth},
            depth,
            1},
      .b = {add_read(choice, input, strides),
            input.dtype(),
            batch,
            {strides[0], weights.shape()[1] * strides[1]},
            strides[1]},
      .addend = {},
      .output = {no_slot, call.outputs[0].dtype(), batch, {groups * filters * pixels, filters * pixels}, pixels, 1},
      .rows = filters,
      .depth = depth,
      .columns = pixels,
      .windows = Windows{
          window_of(call), {input.shape().begin() + 2, input.shape().end()}, {strides.begin() + 2, strides.end()}}};
  if (call.has_input(2)) {
    product.addend = {add_read(choice, call.inputs[2], {1}), call.inputs[2].dtype(), batch, {0, filters}, 1, 0};
  }
  return product;
}

template <class T>
Kernel in_blocks(const GeneralProduct& product, int threads, void (*multiply)(const simd::Block<T>&)) {
  return stateless([=](Addresses addresses) {
    parallel_for(threads, [&](int part) {
      T* room = reinterpret_cast<T*>(workspace_of(addresses)) + 3 * block_elements * part;
      const BlockMultiplier<T> multiplier(product, multiply, addresses, room);
      const Range blocks = share_of(product.blocks(), part, threads);
      for (Index block = blocks.begin; block < blocks.end; ++block) multiplier.compute(block);
    });
  });
}

}  // namespace

std::optional<KernelChoice> choose_general(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (group.size() != 1 || (!call.is("Conv") && !call.is("Gemm") && !call.is("MatMul")) ||
      call.inputs[0].type.count() == 0 || call.inputs[1].type.count() == 0) {
    return std::nullopt;
  }
  KernelChoice choice{.name = "tiled:general", .outputs = {row_major(call.outputs[0].shape())}};
  GeneralProduct product = call.is("Conv") ? as_filters_by_windows(call, choice) : as_matrices(call, choice);
  product.output.slot = static_cast<Slot>(choice.operands.size());
  const bool reals = is_floating(product.output.dtype);
  const double work = static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(product.depth);
  // Integers with a real factor are the portable kernel's to round.
  if (work < least_general_work || (!reals && (product.alpha != 1 || product.beta != 1))) return std::nullopt;

  const int threads = threads_for(work, product.blocks(), tuning.threads);
  choice.workspace_bytes = threads * 3 * block_elements * sizeof(double);
  choice.kernel = reals ? in_blocks(product, threads, tuning.routines->multiply_doubles)
                        : in_blocks(product, threads, tuning.routines->multiply_integers);
  // Filling a block costs about a cycle for each element, and each is used once for each row or column of the other.
  const auto uses = [](Index count) { return static_cast<double>(std::min(count, block_side)); };
  const double filling =
      4 * static_cast<double>(tuning.routines->lanes) * (1 / uses(product.rows) + 1 / uses(product.columns));
  constexpr double flops_to_start_a_block = 20000;
  const double starting = flops_to_start_a_block * static_cast<double>(product.blocks()) / work;
  choice.slowdown = ((reals ? 2 : 10) + filling + starting) * tuning.threads / threads;
  return choice;
}

}  // namespace tandem::cpu::tiled
