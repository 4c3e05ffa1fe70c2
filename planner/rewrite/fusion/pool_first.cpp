#include "planner/rewrite/fusion/pool_first.h"

#include <algorithm>
#include <cmath>

#include "base/reals.h"
#include "graph/ops/nn/window.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// Padding would take its share of the bias.
bool gains_from_swap(const Call& conv, const Call& pool) {
  const Window window = window_of(pool);
  const auto is_zero = [](std::int64_t pad) { return pad == 0; };
  return is_pointwise(conv) && std::ranges::all_of(window.pads_begin, is_zero) &&
         std::ranges::all_of(window.pads_end, is_zero) &&
         2 * pool.outputs[0].type.count() <= pool.inputs[0].type.count();
}

// An infinite weight makes NaN of pixels with different signs, but not of their mean.
bool has_finite_weights(const Call& conv) {
  const Tensor& weights = conv.inputs[1].constant;
  if (!weights || (weights.dtype() != DType::float32 && !is_16_bit_real(weights.dtype()))) return false;
  const Tensor reals = convert_reals(weights, DType::float32);
  return std::ranges::all_of(reals.values<const float>(), [](float weight) { return std::isfinite(weight); });
}

void swap_if_it_gains(TypedGraph& graph, TypedNode& first, TypedNode& second) {
  Call& conv = first.calls.front();
  Call& pool = second.calls.front();
  if (!gains_from_swap(conv, pool) || !has_finite_weights(conv)) return;
  if (graph.tracer) {
    graph.tracer->assume(Fingerprint::of("pool first"), Group{conv, pool}, Fingerprint::of(true),
                         [](const Group& again) { return Fingerprint::of(gains_from_swap(again[0], again[1])); });
  }
  conv.outputs = pool.outputs;
  pool = new_call(graph, "AveragePool", {conv.inputs[0]}, pool.attrs);
  conv.inputs[0] = pool.outputs[0];
  std::swap(first, second);
}

}  // namespace

void pool_before_convolving(TypedGraph& graph) {
  const std::vector<int> reader = sole_readers(graph);
  for (TypedNode& node : graph.nodes) {
    const Call& call = node.calls.front();
    if (!call.is("Conv") || call.inputs[0].constant || !node.device.is_host()) continue;
    const ValueId result = call.outputs[0].value;
    if (reader[result] < 0 || graph.values[result].storage_id) continue;
    TypedNode& next = graph.nodes[reader[result]];
    if (next.device == node.device && next.calls.front().is("AveragePool")) swap_if_it_gains(graph, node, next);
  }
}

}  // namespace tandem
