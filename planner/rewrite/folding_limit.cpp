#include "planner/rewrite/folding_limit.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
#include "graph/flops.h"

namespace tandem {
namespace {

// The sizes of the window that is visited for each element of the output, even where it holds no arithmetic.
Ints window_sizes_of(const Call& call) {
  const auto from_axis = [&](std::size_t input, std::ptrdiff_t axis) {
    return Ints(call.inputs[input].shape().begin() + axis, call.inputs[input].shape().end());
  };
  if (call.is("Conv") || call.is("ConvInteger")) return from_axis(1, 2);
  if (call.is("OverlapAdd")) return from_axis(0, call.outputs[0].rank() + 1);
  if (call.is("PaddedNonMaxSuppression")) return from_axis(1, 2);  // Each box that is kept meets every other.
  return call.attrs.has("kernel_shape") ? call.attrs.integers("kernel_shape") : Ints();
}

// flops_of is for predictions, and leaves out work that a file can make as long as it likes.
double worst_flops_of(const Call& call) {
  double visits = call.outputs[0] ? static_cast<double>(call.outputs[0].type.count()) : 0;
  for (const std::int64_t size : window_sizes_of(call)) visits *= static_cast<double>(size);
  double reads = 0;
  for (const Operand& input : call.inputs) reads += input ? static_cast<double>(input.type.count()) : 0;
  return std::max({flops_of(call), visits, call.op->name.starts_with("Gather") ? 0 : reads});
}

}  // namespace

FoldingLimit::FoldingLimit(const Graph& graph) {
  for (const Value& value : graph.values) weight_bytes_ += value.constant.bytes();
}

FoldingLimit FoldingLimit::within(std::uint64_t budget) const {
  FoldingLimit capped = *this;
  capped.budget_ = budget;
  return capped;
}

FoldingLimit FoldingLimit::unused() const {
  FoldingLimit fresh = *this;
  fresh.made_bytes_ = fresh.operations_ = 0;
  return fresh;
}

void FoldingLimit::count_constant(const TensorType& type) {
  constexpr std::uint64_t always_allowed = 16 << 20;  // Ample for sizes, indices and scalars.
  const limits::Limit limit = limits::made_bytes(weight_bytes_);
  limit.require(made_bytes_ += type.bytes());
  const std::uint64_t for_weights = limit.most - limits::made_bytes().most;
  if (!budget_ || made_bytes_ <= for_weights || made_bytes_ - for_weights <= std::max(*budget_, always_allowed)) return;
  throw Error({.code = ErrorCode::out_of_memory,
               .cause = concat("these shapes need at least ", made_bytes_, " bytes of constants, and the budget on ",
                               host_device, " is ", *budget_, " bytes"),
               .mend = "use smaller shapes, or raise the budget"});
}

void FoldingLimit::count_call(const Call& call) {
  for (const Operand& output : call.outputs) {
    if (output) count_constant(output.type);
  }
  operations_ += static_cast<std::uint64_t>(std::min(worst_flops_of(call), 0x1p62));
  limits::folded_operations(weight_bytes_).require(operations_);
}

}  // namespace tandem
