// TopK, NonZero and NonMaxSuppression, which only the host runs.

#include <array>
#include <cstring>

#include "graph/ops/axes.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/loops/blocks.h"
#include "kernels/sort_key.h"

namespace tandem::cpu {
namespace {

using portable::Index;

constexpr Index least_ranked_per_thread = 1 << 12;
constexpr Index scanned_per_block = portable::block_length<double>;

// An element's key and its position, so that ties go to the first.
using Ranked = std::pair<std::uint64_t, Index>;

// The row-major memory of one launch. An input that is left out, empty or not asked for is null.
struct Selecting {
  std::array<portable::Array, 5> inputs;
  std::array<std::byte*, 2> outputs;
  std::byte* workspace;

  Index* indices(std::size_t output) const { return reinterpret_cast<Index*>(outputs[output]); }

  template <class T>
  T scalar_or(std::size_t input, T fallback) const {
    return inputs[input] ? portable::load<T>(inputs[input], 0) : fallback;
  }
};

KernelChoice selecting_kernel(std::string name, const Call& call, std::size_t workspace_bytes,
                              std::function<void(const Selecting&)> work) {
  KernelChoice choice{.name = std::move(name), .workspace_bytes = workspace_bytes};
  choice.slowdown = 100;  // Each element is compared by itself.
  Selecting unbound{};
  for (int index = 0; index < std::ssize(call.inputs); ++index) {
    const Operand& input = call.inputs[index];
    if (!input || input.type.count() == 0 || std::ranges::count(call.op->shape_inputs, index) > 0) continue;
    unbound.inputs.at(index) = {.address = static_cast<int>(choice.operands.size()),
                                .dtype = input.dtype(),
                                .element_bytes = static_cast<std::uint8_t>(size_of(input.dtype())),
                                .access = portable::Access::read};
    choice.operands.emplace_back(Read{.value = input.value, .strides = row_major(input.shape())});
  }
  for (const Operand& output : call.outputs) choice.outputs.push_back(row_major(output.shape()));
  choice.kernel = [unbound, work = std::move(work), first = choice.operands.size()](Queue& /*queue*/) -> Launch {
    return [=](Addresses addresses) {
      Selecting bound{unbound.inputs, {addresses[first], addresses[first + 1]}, addresses[first + 2]};
      for (portable::Array& input : bound.inputs) input.data = input ? addresses[input.address] : nullptr;
      work(bound);
    };
  };
  return choice;
}

void replace_top(Ranked* heap, Index size, const Ranked& next) {
  Index hole = 0;
  for (Index child = 1; child < size; child = 2 * hole + 1) {
    if (child + 1 < size && heap[child] < heap[child + 1]) ++child;
    if (heap[child] < next) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = next;
}

struct TopK {
  Index lines = 0;
  Index length = 0;
  Index stride = 0;
  Index k = 0;
  std::uint64_t flip = 0;  // Turns the keys round when the largest come first.
  int parts = 1;           // Each has its own room in the workspace.

  // Leaves the best k of the line that starts at `first`. They are a heap with the worst on top, which most elements
  // fail to beat.
  template <class T>
  void keep_best(const portable::Array& input, Index first, Ranked* best) const {
    T buffer[scanned_per_block];
    T worst = 0;
    for (Index start = 0; start < length; start += scanned_per_block) {
      const Index count = std::min(scanned_per_block, length - start);
      const T* values = portable::fetch_run(input, first + start * stride, stride, count, buffer);
      for (Index i = 0; i < count; ++i) {
        const Index position = start + i;
        if (position > k && (flip != 0 ? values[i] <= worst : values[i] >= worst)) continue;
        const Ranked next{sort_key(values[i]) ^ flip, position};
        if (position < k) {
          best[position] = next;
          continue;
        }
        if (position == k) std::make_heap(best, best + k);
        if (next < *best) replace_top(best, k, next);
        worst = portable::load<T>(input, first + best->second * stride);
      }
    }
  }

  void select(const Selecting& memory, Index line, Ranked* ranked) const {
    const portable::Array& input = memory.inputs[0];
    const Index from = line / stride * length * stride + line % stride;
    const Index to = line / stride * k * stride + line % stride;
    portable::with_arithmetic<double>(input.dtype, [&]<class T>(T) { keep_best<T>(input, from, ranked); });
    std::sort(ranked, ranked + k);
    for (Index i = 0; i < k; ++i) {
      std::memcpy(memory.outputs[0] + (to + i * stride) * input.element_bytes,
                  input.at(from + ranked[i].second * stride), input.element_bytes);
      memory.indices(1)[to + i * stride] = ranked[i].second;
    }
  }

  void operator()(const Selecting& memory) const {
    portable::share_out(parts, parts, [&](Index first, Index last) {
      Ranked* ranked = reinterpret_cast<Ranked*>(memory.workspace) + first * k;
      for (Index line = lines * first / parts; line < lines * last / parts; ++line) select(memory, line, ranked);
    });
  }
};

KernelChoice choose_top_k(const Call& call, int threads) {
  const int axis = axis_of(call);
  const TensorType& input = call.inputs[0].type;
  const Index lines = input.count() / input.shape[axis];
  const Index parts = std::clamp<Index>(std::min(lines, input.count() / least_ranked_per_thread), 1, threads);
  const TopK top{.lines = lines,
                 .length = input.shape[axis],
                 .stride = row_major(input.shape)[axis],
                 .k = call.outputs[0].shape()[axis],
                 .flip = call.attrs.flag("largest") ? UINT64_MAX : 0,
                 .parts = static_cast<int>(parts)};
  KernelChoice choice = selecting_kernel("host:top_k", call, parts * top.k * sizeof(Ranked), top);
  choice.slowdown *= std::log2(2 * static_cast<double>(top.k));
  return choice;
}

// Lists the places of the flags that are set, and returns how many there are.
Index list_set_flags(const std::uint8_t* flags, Index length, Index first, Index* places) {
  constexpr Index word = sizeof(std::uint64_t);
  Index found = 0;
  for (Index start = 0; start < length; start += word) {
    std::uint64_t any = 1;
    if (start + word <= length) std::memcpy(&any, flags + start, word);
    if (any == 0) continue;
    for (Index i = start; i < std::min(start + word, length); ++i) {
      places[found] = first + i;
      found += flags[i] != 0 ? 1 : 0;
    }
  }
  return found;
}

// Writes only the columns that it finds.
KernelChoice choose_non_zero(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const Index count = call.inputs[0].type.count();
  std::vector<portable::Divisor> sizes;
  for (const Index size : shape) sizes.emplace_back(std::max<Index>(size, 1));
  const auto work = [sizes, count](const Selecting& memory) {
    std::uint8_t buffer[scanned_per_block];
    Index places[scanned_per_block];
    Index total = 0;
    for (Index first = 0; first < count; first += scanned_per_block) {
      const Index length = std::min(scanned_per_block, count - first);
      const void* flags = portable::fetch_run(memory.inputs[0], first, 1, length, DType::boolean, buffer);
      const Index found = list_set_flags(static_cast<const std::uint8_t*>(flags), length, first, places);
      for (Index axis = std::ssize(sizes); axis-- > 0;) {
        const portable::Divisor size = sizes[axis];
        Index* row = memory.indices(0) + axis * count + total;
        for (Index i = 0; i < found; ++i) {
          const Index outer = size.divide(places[i]);
          row[i] = places[i] - outer * size.value;
          places[i] = outer;
        }
      }
      total += found;
    }
    *memory.indices(1) = total;
  };
  return selecting_kernel("host:non_zero", call, 0, work);
}

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // Whether their intersection over their union exceeds `threshold`.
  bool overlaps(const Box& other, float threshold) const {
    float shared = 1;
    for (const int axis : {0, 1}) {
      shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.0F);
    }
    return shared > 0 && shared / (area() + other.area() - shared) > threshold;
  }
};

struct Suppression {
  enum { boxes, scores, most_per_class, iou_threshold, score_threshold };
  Index images = 0;
  Index classes = 0;
  Index box_count = 0;
  Index rows = 0;  // Of the padded output.
  bool centered = false;

  Box box_at(const Selecting& memory, Index index) const {
    Box box{};
    for (const int axis : {0, 1}) {
      const auto a = portable::load<float>(memory.inputs[boxes], 4 * index + axis);
      const auto b = portable::load<float>(memory.inputs[boxes], 4 * index + axis + 2);
      box.low[axis] = centered ? a - b / 2 : std::min(a, b);
      box.high[axis] = centered ? a + b / 2 : std::max(a, b);
    }
    return box;
  }

  // Makes a heap of the boxes that score enough, with the best on top, and returns its end.
  Ranked* rank(const Selecting& memory, Index first_score, Ranked* heap) const {
    const auto threshold = memory.scalar_or<double>(score_threshold, 0);
    Ranked* end = heap;
    double buffer[scanned_per_block];
    const bool keeps_all = !memory.inputs[score_threshold];
    for (Index start = 0; start < box_count; start += scanned_per_block) {
      const Index count = std::min(scanned_per_block, box_count - start);
      const double* block = portable::fetch_run(memory.inputs[scores], first_score + start, 1, count, buffer);
      for (Index i = 0; i < count; ++i) {
        if (keeps_all || block[i] > threshold) *end++ = {~sort_key(block[i]), start + i};
      }
    }
    std::make_heap(heap, end, std::greater());
    return end;
  }

  // Writes a row for each box that it keeps, and returns the end of those.
  Index* select(const Selecting& memory, Index image, Index label, Index* row) const {
    const auto most = memory.scalar_or<Index>(most_per_class, 0);
    const auto threshold = memory.scalar_or<float>(iou_threshold, 0);
    auto* heap = reinterpret_cast<Ranked*>(memory.workspace);
    auto* kept = reinterpret_cast<Box*>(heap + box_count);
    Index count = 0;
    for (Ranked* end = rank(memory, (image * classes + label) * box_count, heap); end != heap && count < most; --end) {
      const Index best = heap->second;
      std::pop_heap(heap, end, std::greater());
      const Box box = box_at(memory, image * box_count + best);
      if (std::any_of(kept, kept + count, [&](const Box& other) { return box.overlaps(other, threshold); })) continue;
      kept[count++] = box;
      for (const Index part : {image, label, best}) *row++ = part;
    }
    return row;
  }

  void operator()(const Selecting& memory) const {
    Index* const first = memory.indices(0);
    Index* row = first;
    for (Index image = 0; image < images && rows > 0; ++image) {
      for (Index label = 0; label < classes; ++label) row = select(memory, image, label, row);
    }
    std::fill(row, first + 3 * rows, 0);
    *memory.indices(1) = (row - first) / 3;
  }
};

KernelChoice choose_suppression(const Call& call) {
  const Shape& scores = call.inputs[1].shape();
  const Suppression suppression{scores[0], scores[1], scores[2], call.outputs[0].shape()[0],
                                call.attrs.flag("center_point_box")};
  const std::size_t workspace_bytes = suppression.rows > 0 ? scores[2] * (sizeof(Ranked) + sizeof(Box)) : 0;
  KernelChoice choice = selecting_kernel("host:suppression", call, workspace_bytes, suppression);
  choice.slowdown *= static_cast<double>(scores[1]);  // Each class goes through the boxes.
  return choice;
}

}  // namespace

std::optional<KernelChoice> choose_selection(const Group& group, int threads) {
  const Call& call = group.front();
  if (call.is("TopK")) return choose_top_k(call, threads);
  if (call.is("PaddedNonZero")) return choose_non_zero(call);
  if (call.is("PaddedNonMaxSuppression")) return choose_suppression(call);
  return std::nullopt;
}

}  // namespace tandem::cpu
