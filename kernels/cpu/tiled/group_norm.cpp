// Group and instance normalisation of channels-last images, which reach the kernels as a LayerNormalization.

#include <cmath>

#include "graph/ops/axes.h"
#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

// The loops take whole pixels, and about this many elements at a time.
constexpr Index norm_span_floats = 256;

struct GroupedImages {
  Index images;
  Index groups;
  Index channels;
  Index pixels;
  Strides strides;
};

// The axes are the image, the group, perhaps the channel within it, and those of the pixels.
std::optional<GroupedImages> grouped_images_of(const Call& call) {
  const Operand& input = call.inputs[0];
  if (!call.is("LayerNormalization") || input.dtype() != DType::float32 || axis_of(call) != 2 || !call.has_input(2))
    return std::nullopt;
  const Shape& shape = input.shape();
  const Shape& scale = call.inputs[1].shape();
  if (std::ssize(scale) != input.rank() - 1 || scale != call.inputs[2].shape() || scale[0] != shape[1])
    return std::nullopt;
  const Index channels = scale[0] * scale[1];
  if (call.inputs[1].type.count() != channels || channels == 1) return std::nullopt;
  GroupedImages form{shape[0], shape[1], channels, 1, Strides(shape.size(), 1)};
  for (int axis = input.rank() - 1; axis >= (scale[1] == 1 ? 2 : 3); --axis) {
    form.strides[axis] = form.pixels * channels;
    form.pixels *= shape[axis];
  }
  form.strides[0] = form.pixels * channels;
  form.strides[1] = scale[1];
  const bool suits = form.pixels * channels >= norm_span_floats && form.pixels > 1;
  return suits ? std::optional(form) : std::nullopt;
}

// Sums are in double and about each group's first element, so neither a large mean nor a large spread costs precision.
class GroupNormKernel {
 public:
  GroupNormKernel(KernelChoice& choice, const Call& call, GroupedImages form, const Tuning& tuning)
      : form_(std::move(form)),
        epsilon_(call.attrs.real("epsilon")),
        span_(divide_up(norm_span_floats, form_.channels) * form_.channels),
        threads_(threads_for(16 * static_cast<double>(image_floats()), form_.pixels, tuning.threads)) {
    add_read(choice, call.inputs[0], form_.strides, true);
    for (const int input : {1, 2}) add_read(choice, call.inputs[input], row_major(call.inputs[input].shape()));
    choice.workspace_bytes = (array_count + 2 * threads_) * in_lines(span_) * sizeof(double);
  }

  void operator()(Addresses addresses) const {
    for (Index image = 0; image < form_.images; ++image) {
      const float* const from = floats_at(addresses, 0) + image * image_floats();
      for (Index i = 0; i < span_; ++i) array(addresses, origins)[i] = from[i % form_.channels / depth() * depth()];
      parallel_for(threads_, [&](int part) { sum(addresses, from, part); });
      for (Index group = 0; group < form_.groups; ++group) settle(addresses, group);
      parallel_for(threads_,
                   [&](int part) { apply(addresses, from, output_of(addresses) + image * image_floats(), part); });
    }
  }

 private:
  // The workspace has arrays with a number for each element of a span: these, and then each thread's two sums.
  enum Array { origins, factors, biases, array_count };

  Index depth() const { return form_.channels / form_.groups; }
  Index image_floats() const { return form_.pixels * form_.channels; }
  Range floats_of(int part) const { return share_of(image_floats(), part, threads_, form_.channels); }

  double* array(Addresses addresses, int index) const {
    return reinterpret_cast<double*>(workspace_of(addresses)) + index * in_lines(span_);
  }

  void sum(Addresses addresses, const float* image, int part) const {
    const double* const origin = array(addresses, origins);
    double* const sums = std::fill_n(array(addresses, array_count + 2 * part), span_, 0) - span_;
    double* const squares = std::fill_n(array(addresses, array_count + 2 * part + 1), span_, 0) - span_;
    const Range own = floats_of(part);
    for (Index first = own.begin; first < own.end; first += span_) {
      portable::for_each_heavy_lane(std::min(span_, own.end - first), [=, from = image + first](Index i) {
        const double x = from[i] - origin[i];
        sums[i] += x;
        squares[i] += x * x;
      });
    }
  }

  // Moves a group's origins to its mean, and gives it its factors.
  void settle(Addresses addresses, Index group) const {
    const auto for_each_place = [&](const auto& visit) {
      for (Index first = 0; first < span_; first += form_.channels) {
        for (Index channel = group * depth(); channel < (group + 1) * depth(); ++channel)
          visit(first + channel, channel);
      }
    };
    const auto mean_of = [&](int power) {
      double total = 0;
      for (int part = 0; part < threads_; ++part)
        for_each_place([&](Index i, Index) { total += array(addresses, array_count + 2 * part + power - 1)[i]; });
      return total / static_cast<double>(form_.pixels * depth());
    };
    const double mean = mean_of(1);
    const double factor = 1 / std::sqrt(std::max(mean_of(2) - mean * mean, 0.0) + epsilon_);
    for_each_place([&](Index i, Index channel) {
      array(addresses, origins)[i] += mean;
      array(addresses, factors)[i] = factor * floats_at(addresses, 1)[channel];
      array(addresses, biases)[i] = floats_at(addresses, 2)[channel];
    });
  }

  void apply(Addresses addresses, const float* image, float* result, int part) const {
    const double* const mean = array(addresses, origins);
    const double* const factor = array(addresses, factors);
    const double* const bias = array(addresses, biases);
    const Range own = floats_of(part);
    for (Index first = own.begin; first < own.end; first += span_) {
      const Index length = std::min(span_, own.end - first);
      portable::for_each_heavy_lane(length, [=, from = image + first, to = result + first](Index i) {
        to[i] = static_cast<float>((from[i] - mean[i]) * factor[i] + bias[i]);
      });
    }
  }

  GroupedImages form_;
  float epsilon_;
  Index span_;
  int threads_;
};

}  // namespace

std::optional<KernelChoice> choose_group_norm(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  std::optional<GroupedImages> form = group.size() == 1 ? grouped_images_of(call) : std::nullopt;
  if (!form || !same_layout(call.inputs[0].shape(), call.inputs[0].layout.strides, form->strides)) return std::nullopt;
  KernelChoice choice{.name = "tiled:normalize", .outputs = {form->strides}};
  choice.kernel = stateless(GroupNormKernel(choice, call, std::move(*form), tuning));
  return choice;
}

}  // namespace tandem::cpu::tiled
