// Rotary position embeddings in one pass.

#include <array>

#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::tiled {
namespace {

template <bool Interleaved>
void rotate_row(const float* from, const float* cos, const float* sin, float* to, Index pairs, Index depth) {
  constexpr Index step = Interleaved ? 2 : 1;
  const Index second = Interleaved ? 1 : pairs;
#pragma omp simd
  for (Index i = 0; i < pairs; ++i) {
    const float a = from[i * step];
    const float b = from[i * step + second];
    to[i * step] = a * cos[i] - b * sin[i];
    to[i * step + second] = b * cos[i] + a * sin[i];
  }
  std::copy(from + 2 * pairs, from + depth, to + 2 * pairs);
}

}  // namespace

bool keeps_rotation(const Call& call) {
  return call.is("RotatePairs") && call.outputs[0].dtype() == DType::float32 && call.inputs[1].type.count() > 0;
}

std::optional<KernelChoice> choose_rotation(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (group.size() != 1 || !keeps_rotation(call)) return std::nullopt;
  const Shape& shape = call.inputs[0].shape();
  KernelChoice choice{.name = "tiled:rotary", .outputs = {row_major(shape)}};
  std::array<Strides, 3> strides;  // Of the features, the cosines and the sines.
  for (std::size_t index = 0; index < strides.size(); ++index) {
    const Operand& input = call.inputs[index];
    strides[index] = input.layout.strides.back() == 1 ? input.layout.strides : row_major(input.shape());
    add_read(choice, input, strides[index]);
    strides[index] = broadcast_strides(input.shape(), strides[index], {shape[0], shape[1], shape[2], input.shape()[3]});
  }
  const Index pairs = call.inputs[1].shape()[3];
  const Index planes = shape[0] * shape[1];
  const int threads = threads_for(8 * static_cast<double>(call.outputs[0].type.count()), planes, tuning.threads);
  choice.kernel = stateless([=, interleaved = call.attrs.flag("interleaved")](Addresses addresses) {
    parallel_for(threads, [&](int thread) {
      const Range own = share_of(planes, thread, threads);
      portable::vectorized([&] {
        for (Index plane = own.begin; plane < own.end; ++plane) {
          const auto first = [&](Slot slot) {
            return floats_at(addresses, slot) + plane / shape[1] * strides[slot][0] +
                   plane % shape[1] * strides[slot][1];
          };
          const std::array starts{first(0), first(1), first(2)};
          for (Index row = 0; row < shape[2]; ++row) {
            const auto at = [&](Slot slot) { return starts[slot] + row * strides[slot][2]; };
            float* to = output_of(addresses) + (plane * shape[2] + row) * shape[3];
            interleaved ? rotate_row<true>(at(0), at(1), at(2), to, pairs, shape[3])
                        : rotate_row<false>(at(0), at(1), at(2), to, pairs, shape[3]);
          }
        }
      });
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
