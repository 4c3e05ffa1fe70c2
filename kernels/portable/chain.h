// The elementwise kernel: it interprets a short list of fused operations for each element.
#pragma once

#include "kernels/portable/opcode.h"
#include "kernels/portable/walk.h"

namespace tandem::portable {

// An instruction's operand is the number of an input array, or this for the result of the instruction before.
inline constexpr std::uint8_t previous = 0;

struct Instruction {
  Opcode opcode = Opcode::copy;
  std::uint8_t operands[3] = {previous, previous, previous};
  DType narrows_to = DType::float32;  // The result wraps or rounds to this type. Float32 leaves it as it is.
  float alpha = 0;
  float beta = 0;
};

inline constexpr int max_instructions = 16;

// Elementwise instructions in a row. Array 0 is the output, and the others are inputs.
struct Chain : Arrays {
  Walk walks[max_arrays - 1];  // Of array 1 onwards.
  Instruction instructions[max_instructions];
  int length = 0;
  DType arithmetic = DType::float32;

  TANDEM_PORTABLE void operator()(Index index) const {
    with_arithmetic<float>(arithmetic, [&](auto result) {
      using T = decltype(result);
      for (int step = 0; step < length; ++step) {
        const Instruction& next = instructions[step];
        T in[3];
        for (int i = 0; i < 3; ++i) {
          const int array = next.operands[i];
          in[i] = array == previous ? result : load<T>(arrays[array], walks[array - 1](index));
        }
        result = apply(next.opcode, in[0], in[1], in[2], next.alpha, next.beta);
        result = narrow(next.narrows_to, result);
      }
      store(arrays[0], index, result);
    });
  }
};

}  // namespace tandem::portable
