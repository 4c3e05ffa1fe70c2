#include "kernels/cpu/tiled/row_stage.h"

#include <array>
#include <cstring>

#include "graph/ops/window.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index most_stem_channels = 4;
constexpr Index stem_pixels = 30;  // Windows gathered at once.
constexpr Index copy_unit = 8;     // Floats. A window's rows are copied in whole units, which may run past them.

Slide slide_of(const Call& call, int axis) {
  const Window window = window_of(call);
  return {call.inputs[0].shape()[2 + axis], window.kernel[axis], window.strides[axis], window.dilations[axis],
          window.pads_begin[axis]};
}

// Output pixels in a row whose windows have the same taps inside the image.
struct Run {
  Range pixels;
  Range taps;
};

std::vector<Run> runs_along(const Slide& slide, Index outputs) {
  std::vector<Run> runs;
  for (Index x = 0; x < outputs; ++x) {
    Range taps{0, slide.kernel};
    while (taps.size() > 0 && !slide.holds(slide.place(x, taps.begin))) ++taps.begin;
    while (taps.size() > 0 && !slide.holds(slide.place(x, taps.end - 1))) --taps.end;
    if (runs.empty() || runs.back().taps.begin != taps.begin || runs.back().taps.end != taps.end)
      runs.push_back({{x, x}, taps});
    ++runs.back().pixels.end;
  }
  return runs;
}

bool has_empty_windows(const Call& call) {
  const auto along = [&](int axis) {
    return std::ranges::any_of(runs_along(slide_of(call, axis), call.outputs[0].shape()[2 + axis]),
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
      add_matrix(choice, layer.call.inputs[1], layer.epilogue.folding, {nullptr, depth, columns, 1, depth}, routines);
  const Tail tail(choice, layer.epilogue, channels_last(shape), true);
  return {slide_of(layer.call, 0), width * columns, 0, [=, &routines](const RowWork& work) {
            routines.multiply(
                {.a = work.inputs[0],
                 .a_stride = depth,
                 .b = floats_at(work.addresses, weights),
                 .c = work.output,
                 .c_stride = columns,
                 .rows = width,
                 .depth = depth,
                 .columns = columns,
                 .finish = tail.at(work.addresses, (work.image * height + work.y) * width * columns, columns)});
          }};
}

// A depthwise convolution, or without weights a max pool.
RowStage window_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Index channels = layer.call.outputs[0].shape()[1];
  const Index width = layer.call.outputs[0].shape()[3];
  const Slide down = slide_of(layer.call, 0);
  const Slide across = slide_of(layer.call, 1);
  const Index area = down.kernel * across.kernel;
  const auto by_tap = [=](const float* from, const float* scales, float* to) {
    for (Index i = 0; i < channels * area; ++i) to[i % area * channels + i / area] = from[i] * scales[i / area];
  };
  const Slot slot =
      layer.kind == RowLayer::Kind::max_pool
          ? no_slot
          : add_weights(choice, layer.call.inputs[1], layer.epilogue.folding, "by tap", channels * area, by_tap);
  const Tail tail(choice, layer.epilogue, {}, false);
  return {down, width * channels, 0, [=, &routines, runs = runs_along(across, width)](const RowWork& work) {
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

// Brings the channels of each pixel together, with zeros for the padding on all sides.
RowStage padding_stage(const Call& call, KernelChoice& choice) {
  const Operand& input = call.inputs[0];
  const Strides strides = input.layout.strides;
  const Slot slot = add_read(choice, input, strides);
  const Index channels = input.shape()[1];
  const Slide down = slide_of(call, 0);
  const Slide across = slide_of(call, 1);
  const Index width =
      std::max(across.pad + across.size, (call.outputs[0].shape()[3] - 1) * across.stride + across.kernel);
  const Index row_floats = width * channels + copy_unit;
  return {{.kernel = 0}, row_floats, 0, [=](const RowWork& work) {
            std::fill_n(work.output, row_floats, 0.0F);
            if (!down.holds(work.y - down.pad)) return;
            const float* row =
                floats_at(work.addresses, slot) + work.image * strides[0] + (work.y - down.pad) * strides[2];
            for (Index c = 0; c < channels; ++c) {
              const float* from = row + c * strides[1];
              float* to = work.output + across.pad * channels + c;
              for (Index x = 0, step = strides[3]; x < across.size; ++x) to[x * channels] = from[x * step];
            }
          }};
}

RowStage stem_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Shape& shape = layer.call.outputs[0].shape();
  const Index channels = layer.call.inputs[0].shape()[1];
  const Index filters = shape[1];
  const Index width = shape[3];
  const Slide unpadded = slide_of(layer.call, 0);
  const Slide down{(shape[2] - 1) * unpadded.stride + unpadded.kernel, unpadded.kernel, unpadded.stride};
  const Slide across = slide_of(layer.call, 1);
  const Index line = across.kernel * channels;
  const Index depth = down.kernel * line;

  const auto pack = [=, &routines, type = layer.call.inputs[1].type](const float* from, const float* scales,
                                                                     float* to) {
    const Tensor moved(type);
    copy_strided(type, reinterpret_cast<const std::byte*>(from), row_major(type.shape), moved.data(),
                 channels_last(type.shape));
    routines.pack({moved.values<const float>().data(), depth, filters, 1, depth, scales}, to);
  };
  const Slot weights = add_weights(choice, layer.call.inputs[1], layer.epilogue.folding,
                                   std::string(routines.instruction_set) + " panels of windows",
                                   routines.packed_count(depth, filters), pack);
  const Tail tail(choice, layer.epilogue, {}, false);
  return {down, width * filters, stem_pixels * depth + copy_unit, [=, &routines](const RowWork& work) {
            for (Index first = 0; first < width; first += stem_pixels) {
              const Index count = std::min(stem_pixels, width - first);
              float* to = work.scratch;
              for (Index x = first; x < first + count; ++x) {
                for (Index i = 0; i < down.kernel; ++i, to += line) {
                  const float* from = work.inputs[i] + x * across.stride * channels;
                  for (Index j = 0; j < line; j += copy_unit) std::memcpy(to + j, from + j, copy_unit * sizeof(float));
                }
              }
              routines.multiply({.a = work.scratch,
                                 .a_stride = depth,
                                 .b = floats_at(work.addresses, weights),
                                 .c = work.output + first * filters,
                                 .c_stride = filters,
                                 .rows = count,
                                 .depth = depth,
                                 .columns = filters,
                                 .finish = tail.at(work.addresses, 0, 0)});
            }
          }};
}

}  // namespace

std::optional<RowLayer> as_row_layer(const Group& group, const simd::Routines& routines) {
  using enum RowLayer::Kind;
  const Call& call = group.front();
  if ((!call.is("Conv") && !call.is("MaxPool")) || call.inputs[0].rank() != 4) return std::nullopt;
  const Window window = window_of(call);
  if (std::ranges::max(window.kernel) > most_window_side) return std::nullopt;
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
  if (groups == 1 && channels <= most_stem_channels && window.dilations == Ints{1, 1})
    return RowLayer{stem, call, *epilogue};
  return std::nullopt;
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
