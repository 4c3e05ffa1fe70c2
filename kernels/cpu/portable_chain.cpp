// A chain that computes in float goes block by block, and through each block one instruction at a time.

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
  const Index stride = walk.strides[0];
  const bool floats = array.dtype == DType::float32;
  if (floats && stride == 1 && walk.run(begin) >= length) return array.as<float>() + walk(begin);
  for (Index done = 0; done < length;) {
    const Index run = std::min(walk.run(begin + done), length - done);
    const Index first = walk(begin + done);
    if (floats) {
      copy_run(buffer + done, 1, array.as<float>() + first, stride, run);
    } else if (array.dtype == DType::boolean && stride == 1) {
      std::transform(array.at(first), array.at(first + run), buffer + done,
                     [](std::byte flag) { return static_cast<float>(flag != std::byte{0}); });
    } else {
      for (Index i = 0; i < run; ++i) buffer[done + i] = load<float>(array, first + i * stride);
    }
    done += run;
  }
  return buffer;
}

void store_block(const Array& array, Index first, const float* block, Index length) {
  if (array.dtype == DType::boolean) {
    std::transform(block, block + length, array.as<std::uint8_t>() + first, [](float x) { return x != 0; });
  } else {
    for (Index i = 0; i < length; ++i) store(array, first + i, block[i]);
  }
}

void run_blocks(const Chain& chain, Index begin, Index end) {
  const Array& output = chain.arrays[0];
  const bool direct = output.dtype == DType::float32;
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
      float* out = direct && step + 1 == chain.length ? output.as<float>() + first : buffers[previous];
      block_loops[static_cast<std::size_t>(instruction.opcode)](instruction, blocks, out, length);
      if (direct || !instruction.narrows) continue;
      for (Index i = 0; i < length; ++i) out[i] = narrow(output.dtype, out[i]);
    }
    if (!direct) store_block(output, first, buffers[previous], length);
  }
}

}  // namespace

Launch direct_launch(const Chain& chain, Index count) {
  constexpr Index most_elements = 64;
  struct Place {
    int address = 0;
    Index offset = 0;
    bool repeats = false;
  };
  if (chain.length != 1 || count > most_elements || chain.arithmetic != DType::float32) return {};
  std::array<Place, 4> places;  // An instruction has at most three operands.
  int used = 0;
  for (; used < max_arrays && chain.arrays[used]; ++used) {
    const Array& array = chain.arrays[used];
    const Walk* walk = used > 0 ? &chain.walks[used - 1] : nullptr;
    const bool repeats = walk != nullptr && is_scalar(*walk);
    const bool dense = walk == nullptr || (walk->rank == 1 && walk->strides[0] == 1);
    if (used == std::ssize(places) || array.dtype != DType::float32 || (!dense && !repeats)) return {};
    places[used] = {array.address, array.offset, repeats};
  }
  return [places, used, count, instruction = chain.instructions[0]](Addresses addresses) {
    static constexpr float zeros[most_elements] = {};  // For unused operands.
    const auto at = [&](int k) { return reinterpret_cast<float*>(addresses[places[k].address] + places[k].offset); };
    float repeated[3][most_elements];
    const float* blocks[4] = {zeros};
    for (int k = 1; k < used; ++k) {
      blocks[k] = places[k].repeats ? std::fill_n(repeated[k - 1], count, float{*at(k)}) - count : at(k);
    }
    block_loops[static_cast<std::size_t>(instruction.opcode)](instruction, blocks, at(0), count);
  };
}

void run_on_host(const Chain& chain, Index count, int threads) {
  if (!is_floating(chain.arithmetic) || chain.arithmetic == DType::float64)
    return run_each_index(chain, count, threads);
  share_out(count, threads, [&](Index begin, Index end) { run_blocks(chain, begin, end); });
}

}  // namespace tandem::portable
