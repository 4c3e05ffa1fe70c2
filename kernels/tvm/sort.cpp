#include "kernels/tvm/sort.h"

#include <cstring>
#include <numeric>

#include "base/half.h"
#include "base/text.h"
#include "kernels/sort_key.h"

namespace tandem::tvm {
namespace {

// A dense tensor in host memory.
class Elements {
 public:
  explicit Elements(const TensorHeader& header)
      : data_(header.data + header.byte_offset),
        dtype_(tvm_type(header.dtype)),
        size_(size_of(dtype_)),
        shape_(header.shape, header.rank),
        is_real_(is_floating(dtype_)),
        has_sign_(header.dtype.kind == TypeCode::Kind::integer) {
    if (header.device_type == DeviceType::cuda) throw Error({.cause = "it cannot sort a tensor on a GPU"});
  }

  DType dtype() const { return dtype_; }
  std::span<const std::int64_t> shape() const { return shape_; }
  std::int64_t count(std::size_t first_axis = 0) const {
    return std::accumulate(shape_.begin() + first_axis, shape_.end(), std::int64_t{1}, std::multiplies());
  }

  // Rises with the element.
  std::uint64_t key(std::int64_t index) const {
    return is_real_ ? sort_key(real(index)) : bits(index) << (64 - 8 * size_) ^ (has_sign_ ? key_sign_bit : 0);
  }

  std::uint64_t bits(std::int64_t index) const {
    std::uint64_t word = 0;
    copy_element(&word, data_ + index * size_);
    return word;
  }

  void set_bits(std::int64_t index, std::uint64_t word) const { copy_element(data_ + index * size_, &word); }

  void set_number(std::int64_t index, std::int64_t number) const {
    const auto single = static_cast<float>(number);
    if (dtype_ == DType::float64) return set_bits(index, same_bits<std::uint64_t>(static_cast<double>(number)));
    if (dtype_ == DType::float32) return set_bits(index, same_bits<std::uint32_t>(single));
    if (dtype_ == DType::float16) return set_bits(index, to_float16(single));
    set_bits(index, dtype_ == DType::bfloat16 ? to_bfloat16(single) : number);
  }

 private:
  // A constant size makes it one instruction.
  void copy_element(void* to, const void* from) const {
    size_ == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, size_);
  }

  double real(std::int64_t index) const {
    const std::uint64_t word = bits(index);
    if (dtype_ == DType::float64) return same_bits<double>(word);
    if (dtype_ == DType::float32) return same_bits<float>(static_cast<std::uint32_t>(word));
    return dtype_ == DType::float16 ? from_float16(word) : from_bfloat16(word);
  }

  std::byte* data_;
  DType dtype_;
  std::size_t size_;
  std::span<const std::int64_t> shape_;
  bool is_real_;
  bool has_sign_;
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

void run(const Sorting& job, Pool& pool) {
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

  auto* items = reinterpret_cast<Item*>(pool.take(length * sizeof(Item)));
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
      const std::int64_t count = counts ? static_cast<std::int32_t>(counts->bits(line)) : length;
      std::sort(items, items + std::clamp<std::int64_t>(count, 0, length));
    }
    for (std::int64_t i = 0; i < kept; ++i) {
      if (values) values->set_bits(to + i * stride, input.bits(from + items[i].second * stride));
      if (indices) indices->set_number(to + i * stride, items[i].second);
    }
  }
  pool.give_back(items);
}

// The axis is at `at`, and the direction is the last argument.
Sorting sorting_of(const Arguments& arguments, std::size_t at) {
  return {.input = Elements(arguments.tensor(0)),
          .axis = arguments.integer(at),
          .ascending = arguments.integer(arguments.values.size() - 1) != 0};
}

}  // namespace

void sort(const Arguments& arguments, Pool& pool) {
  Sorting job = sorting_of(arguments, 2);
  job.values.emplace(arguments.tensor(1));
  run(job, pool);
}

void argsort(const Arguments& arguments, Pool& pool) {
  Sorting job = sorting_of(arguments, 2);
  job.indices.emplace(arguments.tensor(1));
  run(job, pool);
}

void argsort_nms(const Arguments& arguments, Pool& pool) {
  Sorting job = sorting_of(arguments, 3);
  job.counts.emplace(arguments.tensor(1));
  job.indices.emplace(arguments.tensor(2));
  run(job, pool);
}

void topk(const Arguments& arguments, Pool& pool) {
  const std::size_t count = arguments.values.size();
  const std::string_view kind = arguments.text(count - 2);
  Sorting job = sorting_of(arguments, count - 3);
  job.k = arguments.integer(count - 4);
  if (kind != "indices") job.values.emplace(arguments.tensor(1));
  if (kind != "values") job.indices.emplace(arguments.tensor(kind == "indices" ? 1 : 2));
  run(job, pool);
}

}  // namespace tandem::tvm
