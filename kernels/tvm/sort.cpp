#include "kernels/tvm/sort.h"

#include <numeric>

#include "base/text.h"
#include "kernels/portable/array.h"
#include "kernels/sort_key.h"

namespace tandem::tvm {
namespace {

// A dense tensor in host memory.
class Elements {
 public:
  explicit Elements(const TensorHeader& header)
      : data_(header.data + header.byte_offset), dtype_(tvm_type(header.dtype)), shape_(header.shape, header.rank) {
    if (header.device_type == DeviceType::cuda) throw Error({.cause = "it cannot sort a tensor on a GPU"});
  }

  DType dtype() const { return dtype_; }
  std::span<const std::int64_t> shape() const { return shape_; }
  std::int64_t count(std::size_t first_axis = 0) const {
    return std::accumulate(shape_.begin() + first_axis, shape_.end(), std::int64_t{1}, std::multiplies());
  }

  // Rises with the element.
  std::uint64_t key(std::int64_t index) const {
    std::uint64_t key = 0;
    portable::with_arithmetic<double>(dtype_,
                                      [&]<class T>(T) { key = sort_key(portable::load<T>(dtype_, data_, index)); });
    return key;
  }

  std::int64_t number(std::int64_t index) const { return portable::load<std::int64_t>(dtype_, data_, index); }
  void set_number(std::int64_t index, std::int64_t number) const { portable::store(dtype_, data_, index, number); }

  // `from` has the same type.
  void copy(std::int64_t index, const Elements& from, std::int64_t place) const {
    with_element_type(dtype_, [&]<class T>(T) {
      reinterpret_cast<T*>(data_)[index] = reinterpret_cast<const T*>(from.data_)[place];
    });
  }

 private:
  std::byte* data_;
  DType dtype_;
  std::span<const std::int64_t> shape_;
};

struct Sorting {
  Elements input;
  std::optional<Elements> values = {};
  std::optional<Elements> indices = {};
  std::optional<Elements> counts = {};  // For each line, how many of its first elements take part.
  std::int64_t axis = 0;
  bool ascending = true;
  std::int64_t k = 0;  // How many of each line are wanted; below 1, all.
};

// A key and an index.
using Item = std::pair<std::uint64_t, std::int64_t>;

// Puts the `kept` least items first, in order. For a few, insertion is faster than a heap.
void sort_least(Item* items, std::int64_t kept, std::int64_t length) {
  constexpr std::int64_t few = 16;
  if (kept > few) return std::partial_sort(items, items + kept, items + length);
  for (std::int64_t next = 1; next < length; ++next) {
    const Item item = items[next];
    std::int64_t place = std::min(next, kept);
    for (; place > 0 && item.first < items[place - 1].first; --place) items[place] = items[place - 1];
    items[place] = item;
  }
}

void run(const Sorting& job, WorkspaceStack& stack) {
  const auto& [input, values, indices, counts, given_axis, ascending, k] = job;
  const std::int64_t axis = given_axis < 0 ? given_axis + std::ssize(input.shape()) : given_axis;
  if (axis < 0 || axis >= std::ssize(input.shape())) throw Error({.cause = concat("there is no axis ", given_axis)});
  if (input.count() == 0) return;
  const std::int64_t length = input.shape()[axis];
  const std::int64_t kept = k < 1 ? length : std::min(k, length);
  const std::int64_t stride = input.count(axis + 1);
  const std::int64_t lines = input.count() / length;
  if ((values && (values->count() != lines * kept || values->dtype() != input.dtype())) ||
      (indices && indices->count() != lines * kept) ||
      (counts && (counts->count() < lines || counts->dtype() != DType::int32))) {
    throw Error({.cause = "its tensors do not fit each other"});
  }

  auto* items = reinterpret_cast<Item*>(stack.take(length * sizeof(Item)));
  for (std::int64_t line = 0; line < lines; ++line) {
    const std::int64_t from = line / stride * length * stride + line % stride;
    const std::int64_t to = line / stride * kept * stride + line % stride;
    for (std::int64_t i = 0; i < length; ++i) {
      const std::uint64_t key = input.key(from + i * stride);
      items[i] = {ascending ? key : ~key, i};
    }
    if (kept < length) {
      sort_least(items, kept, length);
    } else {
      const std::int64_t count = counts ? counts->number(line) : length;
      std::sort(items, items + std::clamp<std::int64_t>(count, 0, length));
    }
    for (std::int64_t i = 0; i < kept; ++i) {
      if (values) values->copy(to + i * stride, input, from + items[i].second * stride);
      if (indices) indices->set_number(to + i * stride, items[i].second);
    }
  }
  stack.give_back(items);
}

// The axis is at `at`, and the direction is the last argument.
Sorting sorting_of(const Arguments& arguments, std::size_t at) {
  return {.input = Elements(arguments.tensor(0)),
          .axis = arguments.integer(at),
          .ascending = arguments.integer(arguments.values.size() - 1) != 0};
}

}  // namespace

void sort(const Arguments& arguments, WorkspaceStack& stack) {
  Sorting job = sorting_of(arguments, 2);
  job.values.emplace(arguments.tensor(1));
  run(job, stack);
}

void argsort(const Arguments& arguments, WorkspaceStack& stack) {
  Sorting job = sorting_of(arguments, 2);
  job.indices.emplace(arguments.tensor(1));
  run(job, stack);
}

void argsort_nms(const Arguments& arguments, WorkspaceStack& stack) {
  Sorting job = sorting_of(arguments, 3);
  job.counts.emplace(arguments.tensor(1));
  job.indices.emplace(arguments.tensor(2));
  run(job, stack);
}

void topk(const Arguments& arguments, WorkspaceStack& stack) {
  const std::size_t count = arguments.values.size();
  const std::string_view kind = arguments.text(count - 2);
  Sorting job = sorting_of(arguments, count - 3);
  job.k = arguments.integer(count - 4);
  if (kind != "indices") job.values.emplace(arguments.tensor(1));
  if (kind != "values") job.indices.emplace(arguments.tensor(kind == "indices" ? 1 : 2));
  run(job, stack);
}

}  // namespace tandem::tvm
