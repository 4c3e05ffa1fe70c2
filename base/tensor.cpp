#include <tandem/tensor.h>

#include <array>
#include <limits>
#include <new>
#include <utility>

#include "base/bad_argument.h"
#include "base/layout.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/type_code.h"

namespace tandem {
namespace {

struct DTypeFacts {
  DType dtype;
  std::string_view name;
  std::size_t size;
  bool floating;
};

constexpr std::array<DTypeFacts, 23> dtypes{{
    {DType::float32, "float32", 4, true},
    {DType::int64, "int64", 8, false},
    {DType::float16, "float16", 2, true},
    {DType::bfloat16, "bfloat16", 2, true},
    {DType::float64, "float64", 8, true},
    {DType::boolean, "bool", 1, false},
    {DType::int8, "int8", 1, false},
    {DType::int16, "int16", 2, false},
    {DType::int32, "int32", 4, false},
    {DType::uint8, "uint8", 1, false},
    {DType::uint16, "uint16", 2, false},
    {DType::uint32, "uint32", 4, false},
    {DType::uint64, "uint64", 8, false},
    {DType::float8_e4m3fn, "float8_e4m3fn", 1, false},
    {DType::float8_e4m3fnuz, "float8_e4m3fnuz", 1, false},
    {DType::float8_e5m2, "float8_e5m2", 1, false},
    {DType::float8_e5m2fnuz, "float8_e5m2fnuz", 1, false},
    {DType::uint4, "uint4", 1, false},
    {DType::int4, "int4", 1, false},
    {DType::float4_e2m1fn, "float4_e2m1fn", 1, false},
    {DType::float8_e8m0fnu, "float8_e8m0fnu", 1, false},
    {DType::uint2, "uint2", 1, false},
    {DType::int2, "int2", 1, false},
}};

constexpr std::size_t host_alignment = 128;  // The most that precompiled kernels assume.

const DTypeFacts& facts_of(DType dtype) {
  for (const DTypeFacts& facts : dtypes) {
    if (facts.dtype == dtype) return facts;
  }
  throw Error({.code = ErrorCode::unsupported,
               .cause = concat("element type ", static_cast<int>(dtype), " is not supported"),
               .mend = "use a floating-point type, an integer type or bool"});
}

}  // namespace

std::size_t size_of(DType dtype) { return facts_of(dtype).size; }
bool is_floating(DType dtype) { return facts_of(dtype).floating; }
std::string to_string(DType dtype) { return std::string(facts_of(dtype).name); }

std::optional<DType> find_dtype(const std::function<bool(DType)>& matches) {
  const auto found = std::ranges::find_if(dtypes, matches, &DTypeFacts::dtype);
  return found == dtypes.end() ? std::nullopt : std::optional(found->dtype);
}

DType parse_dtype(std::string_view name) {
  std::vector<std::string> known;
  for (const DTypeFacts& facts : dtypes) {
    if (facts.name == lower_case(name)) return facts.dtype;
    known.emplace_back(facts.name);
  }
  throw bad_argument(concat(quote(name), " is not an element type"), suggest(name, known));
}

std::int64_t TensorType::count() const {
  limits::rank.require(shape.size());
  // The other sizes of an empty tensor are bounded too, because strides multiply them.
  std::int64_t product = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) throw bad_argument(concat("the shape ", shape, " has a negative size"), "make every size 0 or more");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, size, &product)) {
      product = std::numeric_limits<std::int64_t>::max();
    }
  }
  if (std::cmp_greater(product, limits::tensor_bytes / sizeof(double)) &&
      std::cmp_greater(product, limits::tensor_bytes / size_of(dtype))) {
    throw bad_argument(concat("the shape ", shape, " is too large for ", dtype),
                       concat("keep a tensor under the limit of ", limits::tensor_bytes, " bytes"));
  }
  return empty ? 0 : product;
}

std::size_t TensorType::bytes() const { return static_cast<std::size_t>(count()) * size_of(dtype); }

std::string to_string(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return concat('[', join(sizes, ","), ']');
}

std::string to_string(const TensorType& type) { return concat(type.dtype, type.shape); }

std::string to_string(const InputSpec& spec) {
  if (!spec.has_rank) return concat(spec.dtype, "[...]");
  std::vector<std::string> sizes;
  for (const Dim& dim : spec.dims) {
    const std::string free_size = dim.symbol.empty() ? "?" : printable(dim.symbol);
    sizes.push_back(dim.size >= 0 ? std::to_string(dim.size) : free_size);
  }
  return concat(spec.dtype, '[', join(sizes, ","), ']');
}

Tensor::Tensor(TensorType type) : type_(std::move(type)), defined_(true) {
  // glibc cannot reuse a freed block for an aligned one of the same size, so each run's outputs would be new pages.
  std::size_t room = type_.bytes() + host_alignment;
  void* memory = ::operator new(room, std::nothrow);
  if (memory == nullptr) {
    throw Error({.code = ErrorCode::out_of_memory,
                 .cause = concat("cannot allocate ", type_.bytes(), " bytes for a tensor of ", type_),
                 .mend = "use smaller shapes, or free some memory"});
  }
  owner_ = std::shared_ptr<void>(memory, [](void* owned) { ::operator delete(owned); });
  data_ = static_cast<std::byte*>(std::align(host_alignment, type_.bytes(), memory, room));
}

Tensor::Tensor(TensorType type, void* data, std::shared_ptr<const void> owner, DeviceId device)
    : type_(std::move(type)),
      data_(static_cast<std::byte*>(data)),
      owner_(std::move(owner)),
      device_(device),
      defined_(true) {
  if (type_.bytes() > 0 && data == nullptr) {
    throw bad_argument(concat("the memory for a tensor of ", type_, " is null"), "give the address of its elements");
  }
}

void Tensor::require_count(std::size_t given) const {
  if (std::cmp_equal(given, count())) return;
  throw bad_argument(concat(given, " values cannot fill a tensor of ", type_), concat("give ", count(), " values"));
}

void Tensor::require_host_elements(DType wanted) const {
  if (wanted != dtype())
    throw bad_argument(concat("a tensor of ", type_, " was read as ", wanted), "read it as its own type");
  if (!device_.is_host()) throw bad_argument(concat("the tensor is on ", device_), "copy it to the host first");
  require_aligned(*this);
}

void require_aligned(const Tensor& tensor) {
  const std::size_t alignment = size_of(tensor.dtype());
  if (reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0 || tensor.count() == 0) return;
  throw bad_argument(concat("its memory is misaligned for ", tensor.type()),
                     concat("give an address that is a multiple of ", alignment));
}

}  // namespace tandem
