// The element type of each operator's outputs. Most have that of input 0.

#include <set>

#include "planner/symbolic/value_info.h"

namespace tandem::symbolic {
namespace {

DType dtype_with_code(std::int64_t code) {
  const auto dtype = static_cast<DType>(code);
  size_of(dtype);  // Refuses an unknown type.
  return dtype;
}

}  // namespace

DType dtype_of_output(const InferenceContext& context) {
  static const std::set<std::string_view> predicates{"Equal", "Greater", "GreaterOrEqual", "IsInf",
                                                     "IsNaN", "Less",    "LessOrEqual"};
  static const std::set<std::string_view> counting{"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"};
  const bool is_first = context.output == 0;
  if (predicates.contains(context.node.op->name) || (context.is("Dropout") && !is_first)) return DType::boolean;
  if (counting.contains(context.node.op->name)) return DType::int64;
  if ((context.is("MaxPool") || context.is("TopK")) && !is_first) return DType::int64;
  if (context.is("Cast")) return dtype_with_code(context.attrs().integer("to"));
  if (context.is("LayerNormalization") && !is_first) return dtype_with_code(context.attrs().integer("stash_type"));
  if (context.is("CastLike") || context.is("RMSNormalization") || context.is("Where")) return context.dtype(1);
  if (context.is("Attention") && context.output == 2) return context.dtype(2);
  if (context.is("ConstantOfShape")) {
    return context.attrs().has("value") ? context.attrs().tensor("value").dtype() : DType::float32;
  }
  return context.dtype(0);
}

}  // namespace tandem::symbolic
