#include "kernels/cpu/tiled/row_stage.h"

#include <array>

#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index most_stem_channels = 4;
static_assert(most_window_side <= simd::most_strips);

bool has_empty_windows(const Call& call) {
  const auto along = [&](int axis) {
    return std::ranges::any_of(runs_along(window_axis_of(call, axis), call.outputs[0].shape()[2 + axis]),
                               [](const Run& run) { return run.taps.size() == 0; });
  };
  return along(0) || along(1);
}

RowStage pointwise_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Shape& shape = layer.call.outputs[0].shape();
  const Index depth = layer.call.inputs[0].shape()[1];
  const Index columns = shape[1];
  const Index height = shape[2];
  const Index width = shape[3];
  const Slot weights =
      add_matrix(choice, layer.call.inputs[1], layer.epilogue.affine, {nullptr, depth, columns, 1, depth}, routines);
  const EpilogueOperands tail(choice, layer.epilogue, channels_last(shape), true);
  return {window_axis_of(layer.call, 0), width * columns, [=, &routines](const RowWork& work) {
            routines.multiply(
                {.a = simd::one_strip(work.inputs[0], depth, depth),
                 .may_be_sparse = true,
                 .b = floats_at(work.addresses, weights),
                 .c = work.output,
                 .c_stride = columns,
                 .rows = width,
                 .columns = columns,
                 .finish = tail.at(work.addresses, (work.image * height + work.y) * width * columns, columns)});
          }};
}

bool shares_loads(const WindowAxis& across, Index pixels) {
  const Index half = across.kernel / 2;
  return (across.kernel == 3 || across.kernel == 5 || across.kernel == 7) && across.stride <= 2 &&
         across.dilation == 1 && pixels >= simd::SlidingRow::least_pixels && across.pad <= half &&
         across.place(pixels - 1, half) < across.size;
}

// A depthwise convolution, or without weights a max pool.
RowStage window_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Index channels = layer.call.outputs[0].shape()[1];
  const Index width = layer.call.outputs[0].shape()[3];
  const WindowAxis down = window_axis_of(layer.call, 0);
  const WindowAxis across = window_axis_of(layer.call, 1);
  const Slot slot = layer.kind == RowLayer::Kind::max_pool
                        ? no_slot
                        : add_depthwise_filters(choice, layer.call.inputs[1], layer.epilogue.affine);
  const EpilogueOperands tail(choice, layer.epilogue, {}, false);
  if (slot != no_slot && shares_loads(across, width)) {
    return {down, width * channels, [=, &routines](const RowWork& work) {
              routines.sliding_depthwise({work.inputs, down.kernel, across.kernel, across.stride, across.pad,
                                          across.size, width, channels, floats_at(work.addresses, slot), work.output},
                                         tail.at(work.addresses, 0, 0));
            }};
  }
  return {down, width * channels, [=, &routines, runs = runs_along(across, width)](const RowWork& work) {
            const float* all_weights = floats_at(work.addresses, slot);
            std::array<const float*, most_window_side * most_window_side> inputs;
            std::array<const float*, most_window_side * most_window_side> weights;
            for (const Run& run : runs) {
              simd::Taps taps{inputs.data(),
                              weights.data(),
                              0,
                              across.stride * channels,
                              run.pixels.size(),
                              channels,
                              work.output + run.pixels.begin * channels};
              for (Index i = 0; i < down.kernel; ++i) {
                if (work.inputs[i] == nullptr) continue;
                for (Index j = run.taps.begin; j < run.taps.end; ++j, ++taps.count) {
                  inputs[taps.count] = work.inputs[i] + across.place(run.pixels.begin, j) * channels;
                  if (slot != no_slot) weights[taps.count] = all_weights + (i * across.kernel + j) * channels;
                }
              }
              slot != no_slot ? routines.depthwise(taps, tail.at(work.addresses, 0, 0)) : routines.maximum(taps);
            }
          }};
}

template <int Channels>
void interleave_channels(const float* from, Index channel_stride, Index pixel_stride, Index pixels, float* to) {
  for (; pixels > 0; --pixels, from += pixel_stride) {
    for (int c = 0; c < Channels; ++c) *to++ = from[c * channel_stride];
  }
}

// Brings the channels of each pixel together, with zeros for the padding on all sides.
RowStage padding_stage(const Call& call, KernelChoice& choice) {
  const Operand& input = call.inputs[0];
  const Strides strides = input.layout.strides;
  const Slot slot = add_read(choice, input, strides);
  const Index channels = input.shape()[1];
  const WindowAxis down = window_axis_of(call, 0);
  const WindowAxis across = window_axis_of(call, 1);
  const Index width =
      std::max(across.pad + across.size, (call.outputs[0].shape()[3] - 1) * across.stride + across.kernel);
  const auto interleave = std::array{interleave_channels<1>, interleave_channels<2>, interleave_channels<3>,
                                     interleave_channels<most_stem_channels>}[channels - 1];
  return {{.kernel = 0}, width * channels, [=](const RowWork& work) {
            std::fill_n(work.output, width * channels, 0.0F);
            if (!down.holds(work.y - down.pad)) return;
            const float* row =
                floats_at(work.addresses, slot) + work.image * strides[0] + (work.y - down.pad) * strides[2];
            interleave(row, strides[1], strides[3], across.size, work.output + across.pad * channels);
          }};
}

// Each row of a window is a strip, so the windows are multiplied where they lie.
RowStage stem_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Shape& shape = layer.call.outputs[0].shape();
  const Index channels = layer.call.inputs[0].shape()[1];
  const Index filters = shape[1];
  const Index width = shape[3];
  const WindowAxis unpadded = window_axis_of(layer.call, 0);
  const WindowAxis down{(shape[2] - 1) * unpadded.stride + unpadded.kernel, unpadded.kernel, unpadded.stride};
  const WindowAxis across = window_axis_of(layer.call, 1);
  const Slot weights = add_filters(choice, layer.call.inputs[1], layer.epilogue.affine, routines);
  const EpilogueOperands tail(choice, layer.epilogue, {}, false);
  return {down, width * filters, [=, &routines](const RowWork& work) {
            std::array<simd::Strip, most_window_side> strips;
            for (Index i = 0; i < down.kernel; ++i) {
              strips[i] = {work.inputs[i], across.stride * channels, across.kernel * channels};
            }
            routines.multiply({.a = std::span(strips).first(down.kernel),
                               .b = floats_at(work.addresses, weights),
                               .c = work.output,
                               .c_stride = filters,
                               .rows = width,
                               .columns = filters,
                               .finish = tail.at(work.addresses, 0, 0)});
          }};
}

}  // namespace

std::optional<RowLayer> as_row_layer(const Group& group, const simd::Routines& routines) {
  using enum RowLayer::Kind;
  const Call& call = group.front();
  if ((!call.is("Conv") && !call.is("MaxPool")) || call.inputs[0].rank() != 4 || is_large_depthwise(call, routines))
    return std::nullopt;
  const Window window = window_of(call);
  if (std::ranges::max(window.kernel) > most_window_side || std::ranges::max(window.output) > longest_listed_axis)
    return std::nullopt;
  const Index channels = call.inputs[0].shape()[1];
  const Index filters = call.outputs[0].shape()[1];
  if (call.is("MaxPool")) {
    // What a window with no elements gives is the portable kernel's to say.
    const bool suits = group.size() == 1 && call.outputs.size() == 1 && call.outputs[0].dtype() == DType::float32 &&
                       channels >= routines.lanes && !has_empty_windows(call);
    return suits ? std::optional(RowLayer{max_pool, call}) : std::nullopt;
  }
  const std::optional<Epilogue> epilogue = own_epilogue(group);
  if (!epilogue || filters < routines.lanes) return std::nullopt;
  if (is_pointwise(call)) return RowLayer{pointwise, call, *epilogue};
  if (epilogue->residual) return std::nullopt;
  const Index groups = call.attrs.integer("group");
  if (groups == channels && groups == filters) return RowLayer{depthwise, call, *epilogue};
  // A stem writes its padding out.
  const bool pads_little = std::max(window.pads_begin[1], window.pads_end[1]) <= most_window_side;
  if (groups == 1 && channels <= most_stem_channels && window.dilations == Ints{1, 1} && pads_little) {
    return RowLayer{stem, call, *epilogue};
  }
  return std::nullopt;
}

RowStage joining_stage(const std::vector<Operand>& operands, KernelChoice& choice) {
  const std::vector<Part> parts = read_parts(choice, operands);
  const Index channels = parts.back().first_channel + parts.back().channels;
  const Index height = operands[0].shape()[2];
  const Index width = operands[0].shape()[3];
  return {{.kernel = 0}, width * channels, [=](const RowWork& work) {
            for (const Part& part : parts) {
              const float* from = part.pixel(work.addresses, (work.image * height + work.y) * width);
              for (Index x = 0; x < width; ++x) {
                std::copy_n(from + x * part.channels, part.channels, work.output + x * channels + part.first_channel);
              }
            }
          }};
}

void add_stages(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice,
                std::vector<RowStage>& stages) {
  if (layer.kind == RowLayer::Kind::stem) {
    stages.push_back(padding_stage(layer.call, choice));
    stages.push_back(stem_stage(layer, routines, choice));
  } else if (layer.kind == RowLayer::Kind::pointwise) {
    stages.push_back(pointwise_stage(layer, routines, choice));
  } else {
    stages.push_back(window_stage(layer, routines, choice));
  }
}

}  // namespace tandem::cpu::tiled
