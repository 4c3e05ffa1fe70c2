#include "formats/json_tensor.h"

#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "base/elements.h"
#include "base/narrow_types.h"

namespace tandem {
namespace {

template <class Element>
Element read_element(const Json& value, DType dtype) {
  if constexpr (std::is_same_v<Element, Bool8>) {
    return Bool8(value.boolean());
  } else if constexpr (std::is_same_v<Element, std::uint64_t>) {
    return value.unsigned_integer();
  } else if constexpr (std::is_integral_v<Element>) {
    if (is_narrow(dtype)) return static_cast<Element>(value.integer(range_of(dtype).lowest, range_of(dtype).highest));
    return static_cast<Element>(
        value.integer(std::numeric_limits<Element>::min(), std::numeric_limits<Element>::max()));
  } else if constexpr (std::is_same_v<Element, double>) {
    return value.real();
  } else {
    const float number = value.single();
    if (std::isinf(float{Element(number)}) == std::isinf(number)) return Element(number);
    throw value.error(concat("it is ", number), concat("make it a number within the range of ", dtype));
  }
}

template <class T>
std::string spell_element(T number) {
  if constexpr (std::is_same_v<T, bool>) {
    return number ? "true" : "false";
  } else {
    if (std::isnan(number)) return R"("nan")";
    if (std::isinf(number)) return number > 0 ? R"("inf")" : R"("-inf")";
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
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
  const std::vector<const Json*> values = list_elements(object.at("values"), type);
  Tensor tensor(type);
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (std::size_t i = 0; i < values.size(); ++i) elements[i] = read_element<T>(*values[i], type.dtype);
  });
  return tensor;
}

std::string json_tensor_members(const Tensor& tensor) {
  std::vector<std::string> values;
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (const T element : elements) values.push_back(spell_element<ValueOf<T>>(element));
  });
  return concat(R"("dtype": ")", tensor.dtype(), R"(", "shape": )", json_list(tensor.shape()), R"(, "values": [)",
                join(values), ']');
}

std::string json_real(float number) { return spell_element(number); }

}  // namespace tandem
