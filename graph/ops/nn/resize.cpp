// Resize goes axis by axis, through a table of the input positions that each output position reads.

#include "graph/ops/nn/resize.h"

#include <algorithm>
#include <cmath>

#include "base/reals.h"
#include "graph/ops/axes.h"
#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

constexpr std::int64_t longest_resized_axis = std::numeric_limits<std::int32_t>::max();

// A float such as 0.7 is a little off the number that it stands for. So that this never changes a size or a pixel,
// a result that is within a float's rounding of a multiple of one half is taken to be that multiple.
double settled(double value) {
  const double nearest = std::round(2 * value) / 2;
  return std::abs(value - nearest) <= std::min(std::abs(value) * 0x1p-23, 0x1p-10) ? nearest : value;
}

struct ResizedAxis {
  std::int64_t axis = 0;
  std::int64_t from = 0;
  std::int64_t to = 0;
  double width = 0;    // `from` times the scale, which `to` is rounded from.
  bool exact = false;  // Whether the width was given as a size.
  double start = 0;    // The part of the input that is kept, as fractions.
  double end = 1;

  double scale() const { return width / from; }
  double unscaled(double position) const { return exact ? position * from / width : settled(position * from / width); }
  bool keeps_extent() const { return to == from && start == 0 && end == 1; }
};

// Exporters give an empty tensor for an input that they leave out.
bool has_elements_at(const Call& call, std::size_t input) {
  return call.has_input(input) && call.inputs[input].type.count() > 0;
}

std::vector<double> finite_reals_of(const Call& call, std::size_t input, std::size_t length) {
  require_type(call, input, TypeConstraint::floating);
  require_shape(call, input, {static_cast<std::int64_t>(length)});
  std::vector<double> values = doubles_of(call.inputs[input].constant);
  if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) return values;
  throw Error({.cause = concat("input ", input, " holds an infinity or NaN"), .mend = "give finite numbers"});
}

void scale_axis(ResizedAxis& axis, double scale, double rounding) {
  axis.width = settled(axis.from * scale);
  if (axis.width > longest_resized_axis) {
    throw Error({.cause = concat("the scale ", scale, " makes axis ", axis.axis, " too long"),
                 .mend = concat("keep its size to ", longest_resized_axis, " or less")});
  }
  axis.to = static_cast<std::int64_t>(axis.width + rounding);
}

void apply_scale(ResizedAxis& axis, double scale) {
  if (!std::isnormal(scale) || scale < 0) {
    throw Error({.cause = concat("a scale is ", scale), .mend = "make it positive"});
  }
  scale_axis(axis, scale, 0);
}

void resize_by_scales(const Call& call, std::vector<ResizedAxis>& axes) {
  const std::vector<double> scales = finite_reals_of(call, 2, axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) apply_scale(axes[i], scales[i]);
}

void resize_to_sizes(const Call& call, std::vector<ResizedAxis>& axes) {
  const Ints sizes = integers_of(call, 3);
  require_length("sizes", sizes, axes.size());
  require_within("sizes", sizes, 0, longest_resized_axis);
  std::vector<double> scales;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i].to = sizes[i];
    axes[i].width = static_cast<double>(sizes[i]);
    if (axes[i].from > 0) scales.push_back(axes[i].scale());
  }
  const std::string& policy = call.attrs.text("keep_aspect_ratio_policy");
  for (ResizedAxis& axis : axes) {
    axis.exact = policy == "stretch" || scales.empty();
    if (!axis.exact)
      scale_axis(axis, policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales), 0.5);
  }
}

bool crops(const Call& call) { return call.attrs.text("coordinate_transformation_mode") == "tf_crop_and_resize"; }

// The axes that change.
std::vector<ResizedAxis> resized_axes(const Call& call) {
  const Operand& input = call.inputs[0];
  const Ints named = call.attrs.has("axes") ? call.attrs.integers("axes") : axis_range(0, input.rank());
  std::vector<ResizedAxis> axes;
  for (const std::int64_t axis : normalize_axes(named, input.rank())) axes.push_back({axis, input.shape()[axis]});
  if (axes.empty()) return axes;
  if (has_elements_at(call, 2) == has_elements_at(call, 3)) {
    throw Error({.cause = has_elements_at(call, 2) ? "it has both scales and sizes" : "it has neither scales nor sizes",
                 .mend = "give exactly one of them"});
  }
  (has_elements_at(call, 2) ? resize_by_scales : resize_to_sizes)(call, axes);
  if (crops(call) && has_elements_at(call, 1)) {
    const std::vector<double> region = finite_reals_of(call, 1, 2 * axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      axes[i].start = region[i];
      axes[i].end = region[axes.size() + i];
    }
  }
  // Whatever the scales are, PyTorch and ONNX Runtime copy an input that keeps its shape, and antialias no axis that
  // keeps its size.
  if (call.attrs.text("mode") != "cubic" && std::ranges::all_of(axes, &ResizedAxis::keeps_extent)) return {};
  const bool antialias = call.attrs.flag("antialias");
  std::erase_if(axes, [&](const ResizedAxis& it) { return it.keeps_extent() && (antialias || it.width == it.from); });
  return axes;
}

// Where an output position lies in the input. Nothing stands for one that a crop puts outside it.
std::optional<double> coordinate_of(std::string_view mode, const ResizedAxis& axis, std::int64_t position) {
  const auto x = static_cast<double>(position);
  const auto last = static_cast<double>(axis.from - 1);
  if (mode == "asymmetric") return axis.unscaled(x);
  if (mode == "tf_half_pixel_for_nn") return axis.unscaled(x + 0.5);
  if (mode == "half_pixel_symmetric") return axis.unscaled(x + 0.5 + (axis.width - axis.to) / 2) - 0.5;
  if (mode == "half_pixel" || (mode == "pytorch_half_pixel" && axis.to > 1)) return axis.unscaled(x + 0.5) - 0.5;
  // The output's last element lies on the last one that is read, even if the scale gives a fractional width.
  const auto last_output = static_cast<double>(axis.to - 1);
  if (mode != "tf_crop_and_resize") return axis.to > 1 ? x * last / last_output : 0;
  const double share = axis.to > 1 ? x / last_output : 0.5;
  const double place = settled(std::lerp(axis.start, axis.end, share) * last);
  return place >= 0 && place <= last ? std::optional(place) : std::nullopt;
}

std::int64_t clamped_to(const ResizedAxis& axis, double position) {
  return std::clamp<std::int64_t>(static_cast<std::int64_t>(position), 0, axis.from - 1);
}

// In both tables, the position `axis.from` holds the extrapolation value.
Operand nearest_positions(const Call& call, const Composer& compose, const ResizedAxis& axis) {
  const std::string& transformation = call.attrs.text("coordinate_transformation_mode");
  const std::string& mode = call.attrs.text("nearest_mode");
  const auto rounded = [&](double x) {
    if (mode == "round_prefer_floor") return std::ceil(x - 0.5);
    if (mode == "round_prefer_ceil") return std::floor(x + 0.5);
    return mode == "ceil" || (mode == "simple" && axis.scale() < 1) ? std::ceil(x) : std::floor(x);
  };
  Operand table = compose.blank({DType::int64, {axis.to}});
  const std::span positions = table.constant.values<std::int64_t>();
  for (std::int64_t row = 0; row < axis.to; ++row) {
    const std::optional<double> x = coordinate_of(transformation, axis, row);
    positions[row] = x ? clamped_to(axis, rounded(*x)) : axis.from;
  }
  return table;
}

// Keys' cubic convolution kernel.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

// Positions and their weights, with one row of each for an output position.
Operands weighted_positions(const Call& call, const Composer& compose, const ResizedAxis& axis) {
  const std::string& transformation = call.attrs.text("coordinate_transformation_mode");
  const bool cubic = call.attrs.text("mode") == "cubic";
  const bool inside_only = call.attrs.flag("exclude_outside");
  const double a = call.attrs.real("cubic_coeff_a");
  const double shrink = call.attrs.flag("antialias") ? std::min(axis.scale(), 1.0) : 1;
  const auto reach = static_cast<std::int64_t>(std::ceil((cubic ? 2 : 1) / shrink));
  const std::int64_t taps = 2 * reach;
  Operands tables{compose.blank({DType::int64, {axis.to, taps}}), compose.blank({DType::float64, {axis.to, taps}})};
  const std::span positions = tables[0].constant.values<std::int64_t>();
  const std::span weights = tables[1].constant.values<double>();
  std::ranges::fill(positions, axis.from);
  std::ranges::fill(weights, 0);
  for (std::int64_t row = 0; row < axis.to; ++row) {
    const std::span row_weights = weights.subspan(row * taps, taps);
    const std::optional<double> x = coordinate_of(transformation, axis, row);
    if (!x) {
      row_weights[0] = 1;
      continue;
    }
    double total = 0;
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const double position = std::floor(*x) + static_cast<double>(tap + 1 - reach);
      const double distance = std::abs(position - *x) * shrink;
      positions[row * taps + tap] = clamped_to(axis, position);
      if (inside_only && (position < 0 || position >= axis.from)) continue;
      total += row_weights[tap] = cubic ? cubic_weight(distance, a) : std::max(1 - distance, 0.0);
    }
    for (double& weight : row_weights) weight /= total != 0 ? total : 1;
  }
  return tables;
}

// An interpolation gives the type `interpolated`.
Operand resize_axis(const Call& call, const Composer& compose, Operand x, const ResizedAxis& axis, DType arithmetic,
                    DType interpolated) {
  const bool nearest = call.attrs.text("mode") == "nearest";
  const Operands tables =
      nearest ? Operands{nearest_positions(call, compose, axis)} : weighted_positions(call, compose, axis);
  if (std::ranges::count(tables[0].constant.values<std::int64_t>(), axis.from) > 0) {
    const Operand value = compose.scalar(call.attrs.real("extrapolation_value"), x.dtype());
    x = compose("Pad", {x, compose.list({0, 1}), value, compose.list({axis.axis})});
  }
  if (nearest) return compose("Gather", {x, tables[0]}, {{"axis", axis.axis}});
  return compose("Resample", {x, tables[0], compose.cast(tables[1], arithmetic)},
                 {{"axis", axis.axis}, {"to", static_cast<std::int64_t>(interpolated)}});
}

Replacement expand_resize(const Call& call, Expansion& expansion) {
  require_choice(call, "mode", {"nearest", "linear", "cubic"});
  require_choice(call, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"});
  require_choice(call, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  require_choice(call, "coordinate_transformation_mode",
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                  "tf_crop_and_resize", "tf_half_pixel_for_nn"});
  require_type(call, 0, call.attrs.text("mode") == "nearest" ? TypeConstraint::any : TypeConstraint::number);
  Operand x = call.inputs[0];
  std::vector<ResizedAxis> axes = resized_axes(call);
  TensorType result = x.type;
  for (const ResizedAxis& axis : axes) result.shape[axis.axis] = axis.to;
  if (result.count() == 0) return Operands{expansion.constant(Tensor(result))};
  if (x.type.count() == 0) {
    throw Error({.cause = concat("cannot resize the empty ", x.shape(), " to ", result.shape),
                 .mend = "keep an empty axis empty"});
  }

  // The innermost axis costs the most for each element, so it goes where the tensor is smallest.
  std::ranges::sort(axes, {}, [](const ResizedAxis& axis) {
    const bool grows = axis.to >= axis.from;
    return std::pair(grows, grows ? -axis.axis : axis.axis);
  });
  const bool fits_float = result.dtype == DType::float32 || size_of(result.dtype) <= 2;
  const DType arithmetic = fits_float ? DType::float32 : DType::float64;
  for (const ResizedAxis& axis : axes) {
    x = resize_axis(call, Composer(expansion), x, axis, arithmetic, &axis == &axes.back() ? result.dtype : arithmetic);
  }
  return Operands{x};
}

Types infer_resample(const Call& call) {
  Shape shape = call.inputs[0].shape();
  shape[axis_of(call)] = call.inputs[1].shape()[0];
  return {{static_cast<DType>(call.attrs.integer("to")), shape}};
}

}  // namespace

std::vector<double> doubles_of(const Tensor& tensor) {
  const auto widen = [](auto values) { return std::vector<double>(values.begin(), values.end()); };
  return tensor.dtype() == DType::float64 ? widen(tensor.values<double>())
                                          : widen(convert_reals(tensor, DType::float32).values<float>());
}

std::int64_t resized_length(std::int64_t length, double scale) {
  ResizedAxis axis{.from = length};
  apply_scale(axis, scale);
  return axis.to;
}

std::vector<Operator> resize_operators() {
  return {
      {.name = "Resize",
       .inputs = {1, 4},
       .attributes = {text("mode", "nearest"), text("coordinate_transformation_mode", "half_pixel"),
                      text("nearest_mode", "round_prefer_floor"), integer("antialias", 0),
                      optional("axes", AttributeKind::integers), real("cubic_coeff_a", -0.75F),
                      integer("exclude_outside", 0), real("extrapolation_value", 0),
                      text("keep_aspect_ratio_policy", "stretch")},
       .shape_inputs = {1, 2, 3},
       .expand = expand_resize},
      // Weighted sums along one axis. Inputs 1 and 2 are constants [outputs, taps]: int64 positions, all in range, and
      // their weights, of the type to compute in. An integer result is rounded and saturates.
      {.name = "Resample",
       .inputs = {3, 3},
       .attributes = {required("axis", AttributeKind::integer), required("to", AttributeKind::integer)},
       .infer = infer_resample,
       .internal = true},
  };
}

}  // namespace tandem::ops
