// The conversions of float16 that LLVM's code expects of its runtime, in the registers that it uses.
#pragma once

#include <cstdint>

namespace tandem::tvm {

// Newer compilers pass a half in the low bits of a floating-point register, and older ones as an integer.
float extend_half(float half);
float truncate_single(float value);

// x86-64 returns this in both kinds of register.
struct HalfForAnyCaller {
  std::uint64_t as_integer;
  float as_real;
};

HalfForAnyCaller truncate_double(double value);

}  // namespace tandem::tvm
