// A float32 chain goes block by block, and through each block one instruction at a time.

#include <array>
#include <utility>

#include "kernels/cpu/portable_loops.h"

namespace tandem::portable {
namespace {

// One block of every array fits in the first-level cache.
constexpr Index block_length = 512;

// `out` may be one of the inputs.
template <Opcode opcode>
void apply_to_block(const Instruction& instruction, const float* const* blocks, float* out, Index length) {
  const float* a = blocks[instruction.operands[0]];
  const float* b = blocks[instruction.operands[1]];
  const float* c = blocks[instruction.operands[2]];
  const float alpha = instruction.alpha;
  const float beta = instruction.beta;
#pragma omp simd
  for (Index i = 0; i < length; ++i) out[i] = apply(opcode, a[i], b[i], c[i], alpha, beta);
}

constexpr auto block_loops = []<std::size_t... opcode>(std::index_sequence<opcode...>) {
  return std::array{&apply_to_block<static_cast<Opcode>(opcode)>...};
}(std::make_index_sequence<static_cast<std::size_t>(Opcode::count)>());

bool is_scalar(const Walk& walk) { return walk.rank == 1 && walk.strides[0] == 0; }

// The elements from `begin` on, where they are if they are consecutive floats, and otherwise gathered in `buffer`.
const float* fetch(const Array& array, const Walk& walk, Index begin, Index length, float* buffer) {
  if (array.dtype != DType::float32) {
    for (Index i = 0; i < length; ++i) buffer[i] = load<float>(array, walk(begin + i));
    return buffer;
  }
  if (walk.strides[0] == 1 && walk.run(begin) >= length) return array.as<float>() + walk(begin);
  for (Index done = 0; done < length;) {
    const Index run = std::min(walk.run(begin + done), length - done);
    copy_run(buffer + done, 1, array.as<float>() + walk(begin + done), walk.strides[0], run);
    done += run;
  }
  return buffer;
}

void run_blocks(const Chain& chain, Index begin, Index end) {
  alignas(64) float buffers[max_arrays][block_length];
  const float* blocks[max_arrays] = {buffers[previous]};
  std::fill_n(buffers[previous], std::min(block_length, end - begin), 0);  // Unused operands point here.
  for (Index first = begin; first < end; first += block_length) {
    const Index length = std::min(block_length, end - first);
    for (int k = 1; k < max_arrays && chain.arrays[k]; ++k) {
      const Walk& walk = chain.walks[k - 1];
      if (first == begin || !is_scalar(walk)) blocks[k] = fetch(chain.arrays[k], walk, first, length, buffers[k]);
    }
    for (int step = 0; step < chain.length; ++step) {
      const Instruction& instruction = chain.instructions[step];
      float* out = step + 1 == chain.length ? chain.arrays[0].as<float>() + first : buffers[previous];
      block_loops[static_cast<std::size_t>(instruction.opcode)](instruction, blocks, out, length);
    }
  }
}

}  // namespace

void run_on_host(const Chain& chain, Index count, int threads) {
  if (chain.arithmetic != DType::float32 || chain.arrays[0].dtype != DType::float32) {
    return run_each_index(chain, count, threads);
  }
  share_out(count, threads, [&](Index begin, Index end) { run_blocks(chain, begin, end); });
}

}  // namespace tandem::portable
