#include "formats/json_tensor.h"

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "formats/files/raw_bytes.h"
#include "base/half.h"

namespace tandem {
namespace {

float widen(std::uint16_t bits, DType dtype) {
  return dtype == DType::float16 ? from_float16(bits) : from_bfloat16(bits);
}

template <class T>
std::uint64_t read_integer(const Json& value) {
  return static_cast<std::uint64_t>(value.integer(std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

std::uint64_t read_narrow_float(const Json& value, DType dtype) {
  const float number = value.single();
  const std::uint16_t bits = dtype == DType::float16 ? to_float16(number) : to_bfloat16(number);
  if (std::isinf(widen(bits, dtype)) && !std::isinf(number)) {
    throw value.error(concat("it is ", number), concat("make it a number within the range of ", dtype));
  }
  return bits;
}

// The element is in the low bytes of the result.
std::uint64_t read_element(const Json& value, DType dtype) {
  switch (dtype) {
    case DType::float32:
      return std::bit_cast<std::uint32_t>(value.single());
    case DType::float64:
      return std::bit_cast<std::uint64_t>(value.real());
    case DType::float16:
    case DType::bfloat16:
      return read_narrow_float(value, dtype);
    case DType::boolean:
      return value.boolean() ? 1 : 0;
    case DType::int8:
      return read_integer<std::int8_t>(value);
    case DType::int16:
      return read_integer<std::int16_t>(value);
    case DType::int32:
      return read_integer<std::int32_t>(value);
    case DType::int64:
      return read_integer<std::int64_t>(value);
    case DType::uint8:
      return read_integer<std::uint8_t>(value);
    case DType::uint16:
      return read_integer<std::uint16_t>(value);
    case DType::uint32:
      return read_integer<std::uint32_t>(value);
    default:
      return value.unsigned_integer();
  }
}

template <class T>
std::string spell_real(T number) {
  if (std::isnan(number)) return R"("nan")";
  if (std::isinf(number)) return number > 0 ? R"("inf")" : R"("-inf")";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

std::string spell_element(std::uint64_t bits, DType dtype) {
  switch (dtype) {
    case DType::float32:
      return spell_real(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    case DType::float64:
      return spell_real(std::bit_cast<double>(bits));
    case DType::float16:
    case DType::bfloat16:
      return spell_real(widen(static_cast<std::uint16_t>(bits), dtype));
    case DType::boolean:
      return bits != 0 ? "true" : "false";
    case DType::int8:
      return concat(static_cast<std::int8_t>(bits));
    case DType::int16:
      return concat(static_cast<std::int16_t>(bits));
    case DType::int32:
      return concat(static_cast<std::int32_t>(bits));
    case DType::int64:
      return concat(static_cast<std::int64_t>(bits));
    default:
      return concat(bits);
  }
}

std::span<const Json> items_of(const Json& list, std::int64_t count, const Shape& shape) {
  if (std::cmp_equal(list.items().size(), count)) return list.items();
  throw list.error(concat("it has ", list.items().size(), " values, but the shape ", shape, " needs ", count),
                   "change the values or the shape");
}

std::vector<const Json*> list_elements(const Json& values, const TensorType& type) {
  const std::int64_t count = values.blame([&] { return type.count(); });
  const bool is_list = values.is(Json::Kind::list);
  const bool nested = is_list && !values.items().empty() && values.items().front().is(Json::Kind::list);
  if (!is_list && count == 1) return {&values};

  std::vector<const Json*> level{&values};
  for (const std::int64_t size : nested&& type.rank() > 1 ? type.shape : Shape{count}) {
    std::vector<const Json*> inner;
    for (const Json* list : level) {
      for (const Json& item : items_of(*list, size, type.shape)) inner.push_back(&item);
    }
    level = std::move(inner);
  }
  return level;
}

}  // namespace

DType read_dtype(const Json& object) {
  const Json& name = object.at("dtype");
  return name.blame([&] { return parse_dtype(name.text()); });
}

Tensor read_json_tensor(const Json& object) {
  TensorType type{.dtype = read_dtype(object)};
  for (const Json& size : object.at("shape").items()) type.shape.push_back(size.integer(0));
  std::string bytes;
  for (const Json* element : list_elements(object.at("values"), type)) {
    bytes += little_endian(read_element(*element, type.dtype), size_of(type.dtype));
  }
  return tensor_from_bytes(type, bytes);
}

std::string json_tensor_members(const Tensor& tensor) {
  const std::size_t width = size_of(tensor.dtype());
  std::vector<std::string> values;
  for (std::string_view rest = bytes_of(tensor); !rest.empty(); rest.remove_prefix(width)) {
    values.push_back(spell_element(read_little_endian(rest.substr(0, width)), tensor.dtype()));
  }
  return concat(R"("dtype": ")", tensor.dtype(), R"(", "shape": )", json_list(tensor.shape()), R"(, "values": [)",
                join(values), ']');
}

std::string json_real(float number) { return spell_real(number); }

}  // namespace tandem
