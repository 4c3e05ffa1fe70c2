#include "kernels/cpu/winograd/tiling.h"

#include "graph/ops/nn/window.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

// The positions of all the tiles along an axis.
Index positions_along(const Winograd& conv, Index outputs) {
  const Index before_last = divide_up(outputs, conv.side) - 1;
  return before_last * (conv.side + 2) + conv.side_for(outputs - before_last * conv.side) + 2;
}

// In cycles of one thread, roughly. A side of 0 stands for direct convolution, which can skip zeros.
double cost_of(const Winograd& conv, const Tuning& tuning, bool has_zeros = false) {
  // From main memory, which many threads speed up far less than they do arithmetic.
  const double weights_per_cycle = tuning.threads <= 2 ? 2 : 1.4;
  constexpr double cycles_per_transformed_vector = 3;
  const auto lanes = static_cast<double>(tuning.routines->lanes);
  constexpr double slowdown_of_groups = 1.15;
  constexpr double slowdown_of_transformed_groups = 2;
  constexpr double slowdown_with_zeros = 0.6;
  const bool is_direct = conv.side == 0;
  const double slowdown = conv.groups > 1 ? (is_direct ? slowdown_of_groups : slowdown_of_transformed_groups)
                          : has_zeros     ? slowdown_with_zeros
                                          : 1;
  const auto pairs = static_cast<double>(conv.depth() * conv.filters);
  const auto matrices = static_cast<double>(is_direct ? 9 : conv.positions());
  const double rows =
      static_cast<double>(conv.images) * static_cast<double>(is_direct ? 9 * conv.output_height * conv.output_width
                                                                       : positions_along(conv, conv.output_height) *
                                                                             positions_along(conv, conv.output_width));
  const double transforms =
      is_direct ? 0 : cycles_per_transformed_vector * static_cast<double>(conv.channels + conv.filters);
  const auto [less, more] =
      std::minmax({rows * (slowdown * pairs / 2 + transforms) / lanes, matrices * pairs / weights_per_cycle});
  constexpr double unhidden_share = 0.4;  // Weights are fetched while the ones before them are multiplied.
  return more + unhidden_share * less;
}

Winograd with_side(Winograd conv, Index side) {
  conv.side = side;
  return conv;
}

}  // namespace

std::optional<Winograd> as_winograd(const Call& call, const Tuning& tuning) {
  if (!tuning.expands_weights || !call.is("Conv")) return std::nullopt;
  const Window window = window_of(call);
  if (window.kernel != Ints{3, 3} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1})
    return std::nullopt;
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.outputs[0].shape();
  const Index lanes = tuning.routines->lanes;
  if (std::min(in[1], out[1]) < lanes) return std::nullopt;
  // Each window must hold a pixel of the image, to be compared with.
  if (std::max(std::ranges::max(window.pads_begin), std::ranges::max(window.pads_end)) > 2) return std::nullopt;
  const Winograd direct{.images = in[0],
                        .height = in[2],
                        .width = in[3],
                        .channels = in[1],
                        .output_height = out[2],
                        .output_width = out[3],
                        .filters = out[1],
                        .pad_top = window.pads_begin[0],
                        .pad_left = window.pads_begin[1],
                        .groups = call.attrs.integer("group")};
  if (direct.groups > 1 && (direct.depth() < lanes || direct.depth() > simd::GroupedProduct::most_depth ||
                            direct.group_filters() % lanes != 0)) {
    return std::nullopt;
  }
  const auto cost = [&](const Winograd& conv) { return cost_of(conv, tuning); };
  const Winograd best = std::ranges::min(with_side(direct, 2), with_side(direct, 4), {}, cost);
  return cost(best) < cost_of(direct, tuning, expects_zeros(call, *tuning.routines)) ? std::optional(best)
                                                                                     : std::nullopt;
}

double slowdown_of(const Winograd& conv, const Tuning& tuning) {
  return cost_of(conv, tuning) / cost_of(with_side(conv, 0), tuning);
}

bool gains_from_winograd(const Call& conv, const Tuning& tuning) { return as_winograd(conv, tuning).has_value(); }

}  // namespace tandem::cpu::tiled
