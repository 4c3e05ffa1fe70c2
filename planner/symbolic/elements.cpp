// The elements of the small integer tensors in which a graph computes its shapes.

#include <algorithm>
#include <set>
#include <utility>

#include "graph/ops/axes.h"
#include "planner/symbolic/value_info.h"

namespace tandem::symbolic {
namespace {

Sizes sizes_from(const InferenceContext& context, std::int64_t count) {
  const std::int64_t rank = context.rank(0);
  const std::int64_t start = context.attrs().integer("start");
  const auto first = context.shape(0).begin() + std::clamp<std::int64_t>(start < 0 ? start + rank : start, 0, rank);
  return {first, first + count};
}

Sizes gathered_elements(const InferenceContext& context) {
  if (context.rank(0) != 1) throw Unproved();
  const Sizes& data = context.elements(0);
  Sizes result;
  for (const Size& index : context.elements(1)) {
    result.push_back(data.at(normalize_axis(proved(index.fixed()), static_cast<int>(data.size()))));
  }
  return result;
}

// For a view of a vector whose other inputs are constant.
Sizes viewed_elements(const InferenceContext& context, std::int64_t count) {
  if (context.rank(0) != 1) throw Unproved();
  const Call call = context.fixed_call();
  const Layout layout = proved(call.op->view(call, context.output, {{1}}));
  Sizes result;
  for (std::int64_t i = 0; i < count; ++i)
    result.push_back(context.elements(0).at(layout.offset + i * layout.strides[0]));
  return result;
}

Sizes joined_elements(const InferenceContext& context) {
  if (context.axis() != 0) throw Unproved();
  Sizes result;
  for (std::size_t input = 0; input < context.inputs.size(); ++input) {
    result.insert(result.end(), context.elements(input).begin(), context.elements(input).end());
  }
  return result;
}

Size are_equal(const Size& a, const Size& b) {
  if (a.equals(b)) return 1;
  return a.is_at_least(b + 1) || b.is_at_least(a + 1) ? Size(0) : Size();
}

// Arithmetic is followed only in int64, where no size wraps.
Size element_at(const InferenceContext& context, const TensorType& type, std::int64_t index) {
  const auto operand = [&](std::size_t input) -> const Size& {
    const Sizes& elements = context.elements(input);
    if (elements.size() != 1 && std::ssize(elements) != type.count()) throw Unproved();
    return elements[elements.size() == 1 ? 0 : index];
  };
  if (context.is("Expand")) return operand(0);
  if (context.is("Equal")) return are_equal(operand(0), operand(1));
  if (context.is("Where")) return operand(0).fixed() ? operand(operand(0).equals(0) ? 2 : 1) : Size();
  if (context.is("Cast") && type.dtype == DType::int32) {
    return operand(0).fixed() && std::in_range<std::int32_t>(*operand(0).fixed()) ? operand(0) : Size();
  }
  if (type.dtype != DType::int64) throw Unproved();
  if (context.is("Cast")) return operand(0);
  if (context.is("Add")) return operand(0) + operand(1);
  if (context.is("Sub")) return operand(0) - operand(1);
  if (context.is("Mul")) return operand(0) * operand(1);
  if (context.is("Div") && operand(1).fixed()) return operand(0) / operand(1);
  if (context.is("ConstantOfShape")) {
    const std::span value = context.attrs().tensor("value").values<std::int64_t>();
    if (value.size() == 1) return value[0];
  }
  return {};
}

}  // namespace

Sizes elements_of_output(const InferenceContext& context, const TensorType& type) {
  static const std::set<std::string_view> reshaping{"Flatten", "Reshape", "Squeeze", "Unsqueeze"};
  if (reshaping.contains(context.node.op->name)) return context.elements(0);
  if (context.is("Shape")) return sizes_from(context, type.count());
  if (context.is("Size")) return {product(context.shape(0))};
  if (context.is("Gather")) return gathered_elements(context);
  if (context.is("Slice") || context.is("Split")) return viewed_elements(context, type.count());
  if (context.is("Concat")) return joined_elements(context);
  Sizes result;
  for (std::int64_t index = 0; index < type.count(); ++index) result.push_back(element_at(context, type, index));
  return result;
}

}  // namespace tandem::symbolic
