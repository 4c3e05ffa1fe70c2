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

DType dtype_of_output(const Site& site) {
  static const std::set<std::string_view> predicates{"Equal", "Greater", "GreaterOrEqual", "IsInf",
                                                     "IsNaN", "Less",    "LessOrEqual"};
  static const std::set<std::string_view> counting{"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "Shape", "Size"};
  const bool is_first = site.output == 0;
  if (predicates.contains(site.node.op->name) || (site.is("Dropout") && !is_first)) return DType::boolean;
  if (counting.contains(site.node.op->name)) return DType::int64;
  if ((site.is("MaxPool") || site.is("TopK")) && !is_first) return DType::int64;
  if (site.is("Cast")) return dtype_with_code(site.attrs().integer("to"));
  if (site.is("LayerNormalization") && !is_first) return dtype_with_code(site.attrs().integer("stash_type"));
  if (site.is("CastLike") || site.is("RMSNormalization") || site.is("Where")) return site.dtype(1);
  if (site.is("Attention") && site.output == 2) return site.dtype(2);
  if (site.is("ConstantOfShape")) {
    return site.attrs().has("value") ? site.attrs().tensor("value").dtype() : DType::float32;
  }
  return site.dtype(0);
}

}  // namespace tandem::symbolic
