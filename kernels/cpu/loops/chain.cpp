// A chain goes block by block, and through each block one instruction at a time.

#include <array>
#include <utility>

#include "base/reals.h"
#include "kernels/cpu/loops/blocks.h"
#include "kernels/cpu/loops/functions.h"

namespace tandem::portable {
namespace {

template <class Quick, class T>
bool take_shortcut(const T* a, const T* b, T* out, Index length) {
  if (!all_lanes(length, [=](Index i) { return Quick::serves(a[i], b[i]); })) return false;
  for_each_lane(length, [=](Index i) { out[i] = Quick::value(a[i], b[i]); });
  return true;
}

// `out` may be one of the inputs.
template <class T, Opcode opcode>
void apply_to_block(const Instruction& instruction, const T* const* blocks, T* out, Index length) {
  const T* a = blocks[instruction.operands[0]];
  const T* b = blocks[instruction.operands[1]];
  const T* c = blocks[instruction.operands[2]];
  const auto defined = [=, alpha = instruction.alpha, beta = instruction.beta](Index i) {
    return apply(opcode, a[i], b[i], c[i], alpha, beta);
  };
  if constexpr (opcode == Opcode::power) {
    if (all_lanes(length, [=](Index i) { return b[i] == 2; })) {
      return apply_to_block<T, Opcode::square>(instruction, blocks, out, length);
    }
  }
  using Quick = Shortcut<T, opcode>;
  if constexpr (requires { Quick::value; }) {
    if (take_shortcut<Quick>(a, b, out, length)) return;
    for (Index i = 0; i < length; ++i) out[i] = Quick::serves(a[i], b[i]) ? Quick::value(a[i], b[i]) : defined(i);
  } else if constexpr (std::is_same_v<T, float> && opcode >= Opcode::sigmoid) {  // From there on, all take a series.
    for_each_heavy_lane(length, [=](Index i) { out[i] = defined(i); });
  } else {
    for_each_lane(length, [=](Index i) { out[i] = defined(i); });
  }
}

template <class T>
void apply_instruction(const Instruction& instruction, const T* const* blocks, T* out, Index length) {
  constexpr Opcode end = std::is_integral_v<T> ? Opcode::affine : Opcode::count;
  static constexpr auto loops = []<std::size_t... opcode>(std::index_sequence<opcode...>) {
    return std::array{&apply_to_block<T, static_cast<Opcode>(opcode)>...};
  }(std::make_index_sequence<static_cast<std::size_t>(end)>());
  loops[static_cast<std::size_t>(instruction.opcode)](instruction, blocks, out, length);
}

// Takes a block through memory of the type `dtype`, which is no wider than T.
template <class T>
void narrow_block(DType dtype, const T* from, T* to, Index length) {
  T narrowed[block_length<T>];
  convert_block(dtype_of<T>(), from, dtype, narrowed, length);
  convert_block(dtype, narrowed, dtype_of<T>(), to, length);
}

// Keeps blocks within the long runs of broadcast inputs, so that they are read in place, or fetched only once.
class Runs {
 public:
  explicit Runs(const Chain& chain) : chain_(chain) {}

  Index cut(Index first, Index length) const {
    constexpr Index long_run = 512;
    for (int k = 1; k < max_arrays && chain_.arrays[k]; ++k) {
      const Walk& walk = chain_.walks[k - 1];
      if (walk.sizes[0].value >= long_run) length = std::min(length, walk.run(first));
    }
    return length;
  }

  // Whether this block of an array is a part of the one that was last fetched. If not, it must now be fetched.
  bool repeats(int array, Index first, Index length) {
    const Walk& walk = chain_.walks[array - 1];
    Run& last = fetched_[array];
    const Run next{walk(first), walk.run(first) >= length ? length : 0};
    if (next.length > 0 && next.place == last.place && next.length <= last.length) return true;
    last = next;
    return false;
  }

 private:
  struct Run {
    Index place = 0;
    Index length = 0;  // 0 if the block is not one run.
  };

  const Chain& chain_;
  Run fetched_[max_arrays];
};

template <class T>
void run_blocks(const Chain& chain, Index begin, Index end) {
  const Array& output = chain.arrays[0];
  const bool direct = output.dtype == dtype_of<T>();
  alignas(64) T buffers[max_arrays][block_length<T>];
  const T* blocks[max_arrays] = {buffers[previous]};
  std::fill_n(buffers[previous], std::min(block_length<T>, end - begin), 0);  // Unused operands point here.
  Runs runs(chain);
  for (Index first = begin, length = 0; first < end; first += length) {
    length = runs.cut(first, std::min(block_length<T>, end - first));
    for (int k = 1; k < max_arrays && chain.arrays[k]; ++k) {
      if (!runs.repeats(k, first, length))
        blocks[k] = fetch(chain.arrays[k], 0, chain.walks[k - 1], first, length, buffers[k]);
    }
    for (int step = 0; step < chain.length; ++step) {
      const Instruction& instruction = chain.instructions[step];
      T* out = direct && step + 1 == chain.length ? output.as<T>() + first : buffers[previous];
      const bool copies = instruction.opcode == Opcode::copy;
      if (!copies) apply_instruction(instruction, blocks, out, length);
      blocks[previous] = copies ? blocks[instruction.operands[0]] : out;
      if (instruction.narrows_to == DType::float32 || instruction.narrows_to == dtype_of<T>()) continue;
      narrow_block(instruction.narrows_to, blocks[previous], out, length);
      blocks[previous] = out;
    }
    put_run(output, first, 1, length, blocks[previous]);
  }
}

// A lone Cast needs no block between its input and its output.
void run_cast(const Chain& chain, Index begin, Index end) {
  const Array& output = chain.arrays[0];
  for (Index first = begin; first < end; first += block_bytes) {
    const Index length = std::min(block_bytes, end - first);
    put_run(output, first, 1, length, output.dtype,
            fetch(chain.arrays[1], 0, chain.walks[0], first, length, output.dtype, output.at(first)));
  }
}

// The one instruction of a chain on dense 16-bit reals, if it needs only their bits. Otherwise null.
const Instruction* bit_test_of(const Chain& chain) {
  const Array& input = chain.arrays[1];
  if (!is_16_bit_real(input.dtype) || chain.arrays[2] || chain.walks[0].rank != 1 || chain.walks[0].strides[0] != 1)
    return nullptr;
  const Instruction* test = nullptr;
  for (const Instruction& each : std::span(chain.instructions, chain.length)) {
    if (each.narrows_to != DType::float32 || (test != nullptr && each.opcode != Opcode::copy)) return nullptr;
    if (each.opcode != Opcode::copy) test = &each;
  }
  if (test == nullptr) return nullptr;
  if (test->opcode == Opcode::sign) return chain.arrays[0].dtype == input.dtype ? test : nullptr;
  return test->opcode == Opcode::is_nan || test->opcode == Opcode::is_infinite ? test : nullptr;
}

void run_bit_test(const Chain& chain, Index begin, Index end) {
  const auto map_to = [&, from = chain.arrays[1].as<std::uint16_t>() + begin]<class To>(To, auto function) {
    To* to = chain.arrays[0].as<To>() + begin;
    for_each_lane(end - begin, [=](Index i) { to[i] = static_cast<To>(function(from[i], from[i] & 0x7fff)); });
  };
  const auto bits_of = chain.arrays[1].dtype == DType::float16 ? to_float16 : to_bfloat16;
  const std::uint16_t infinity = bits_of(INFINITY);
  const Instruction& test = *bit_test_of(chain);
  if (test.opcode == Opcode::sign) {
    map_to(std::uint16_t{}, [infinity, one = bits_of(1)](std::uint16_t bits, std::uint16_t size) {
      return size == 0 || size > infinity ? bits : bits - size + one;
    });
  } else if (test.opcode == Opcode::is_nan) {
    map_to(std::uint8_t{}, [infinity](std::uint16_t /*bits*/, std::uint16_t size) { return size > infinity; });
  } else {
    const auto minus_infinity = bits_of(-INFINITY);
    // An infinity that is not looked for is given the other's place.
    const std::uint16_t first = test.alpha != 0 ? minus_infinity : infinity;
    const std::uint16_t second = test.beta != 0 ? infinity : minus_infinity;
    const int detects = test.alpha != 0 || test.beta != 0 ? 1 : 0;
    map_to(std::uint8_t{}, [=](std::uint16_t bits, std::uint16_t /*size*/) {
      return (int{bits == first} | int{bits == second}) & detects;
    });
  }
}

// Narrow integers wrap as the definition's wide ones do, but an exponent of another type must not be cut short.
DType lane_type_of(const Chain& chain) {
  const bool powers = std::any_of(chain.instructions, chain.instructions + chain.length,
                                  [](const Instruction& each) { return each.opcode == Opcode::power; });
  return powers && !is_floating(chain.arithmetic) && chain.arithmetic != DType::uint64 ? DType::int64
                                                                                       : chain.arithmetic;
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
    const bool repeats = walk != nullptr && is_constant(*walk);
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
    apply_instruction(instruction, blocks, at(0), count);
  };
}

void run_on_host(const Chain& chain, Index count, int threads) {
  const bool casts = chain.length == 1 && chain.instructions[0].opcode == Opcode::copy;
  const auto loop = casts ? run_cast
                    : bit_test_of(chain) != nullptr
                        ? run_bit_test
                        : with_lanes(lane_type_of(chain), []<class T>(T) { return &run_blocks<T>; });
  share_out(count, threads, [&](Index begin, Index end) { loop(chain, begin, end); });
}

}  // namespace tandem::portable
