// The GPU's faster form of an elementwise kernel, with vector loads.
#pragma once

#include <cuda_fp16.h>

#include "kernels/portable/chain.h"

namespace tandem::cuda {

// A chain of float32 and float16 arrays that takes four elements for each index. One load and one walk serve all four,
// and a GPU needs loads that wide to keep its memory busy.
struct WideChain : portable::Chain {
  using Index = portable::Index;
  static constexpr int lanes = 4;

  template <class T>
  struct alignas(lanes * sizeof(T)) Lanes {
    T of[lanes];
  };

  // For a chain that is bound to its memory: whether each array has every four elements side by side, or all as one.
  static bool suits(const Chain& chain, Index count) {
    const auto is_real = [](DType dtype) { return dtype == DType::float32 || dtype == DType::float16; };
    if (!is_real(chain.arithmetic) || count % lanes != 0) return false;
    for (int step = 0; step < chain.length; ++step) {
      if (!is_real(chain.instructions[step].narrows_to)) return false;
    }
    for (int i = 0; i < portable::max_arrays && chain.arrays[i]; ++i) {
      const portable::Array& array = chain.arrays[i];
      if (!is_real(array.dtype)) return false;
      if (i > 0) {
        const portable::Walk& walk = chain.walks[i - 1];
        if (walk.sizes[0].value % lanes != 0) return false;
        if (walk.strides[0] == 0) continue;
        if (walk.strides[0] != 1) return false;
        for (int axis = 1; axis < walk.rank; ++axis) {
          if (walk.strides[axis] % lanes != 0) return false;
        }
      }
      if (reinterpret_cast<std::uintptr_t>(array.data) % (std::size_t{lanes} * array.element_bytes) != 0) return false;
    }
    return true;
  }

  template <class T>
  TANDEM_PORTABLE static Lanes<float> load(const T* first, bool repeats) {
    if (repeats) {
      const float one = *first;
      return {{one, one, one, one}};
    }
    const Lanes<T> four = *reinterpret_cast<const Lanes<T>*>(first);
    return {{four.of[0], four.of[1], four.of[2], four.of[3]}};
  }

  TANDEM_PORTABLE Lanes<float> operand(int array, Index index, const Lanes<float>& before) const {
    if (array == portable::previous) return before;
    const portable::Array& from = arrays[array];
    const Index place = walks[array - 1](index * lanes);
    const bool repeats = walks[array - 1].strides[0] == 0;
    return from.dtype == DType::float16 ? load(from.as<__half>() + place, repeats)
                                        : load(from.as<float>() + place, repeats);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): functors are called by their own type.
  TANDEM_PORTABLE void operator()(Index index) const {
    const bool half = arrays[0].dtype == DType::float16;
    Lanes<float> result{};
    TANDEM_ROLLED
    for (int step = 0; step < length; ++step) {
      const portable::Instruction& next = instructions[step];
      const Lanes<float> a = operand(next.operands[0], index, result);
      const Lanes<float> b = operand(next.operands[1], index, result);
      const Lanes<float> c = operand(next.operands[2], index, result);
      const auto lane = [&](int i) {
        const float x = portable::apply(next.opcode, a.of[i], b.of[i], c.of[i], next.alpha, next.beta);
        return next.narrows_to == DType::float16 ? __half2float(__float2half_rn(x)) : x;
      };
      result = {{lane(0), lane(1), lane(2), lane(3)}};
    }
    if (half) {
      arrays[0].as<Lanes<__half>>()[index] = {{result.of[0], result.of[1], result.of[2], result.of[3]}};
    } else {
      arrays[0].as<Lanes<float>>()[index] = result;
    }
  }
};

}  // namespace tandem::cuda
