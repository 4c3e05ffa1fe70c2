#include "kernels/cpu/rows/stage.h"

#include <array>

#include "base/text.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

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
  return {window_axis_of(layer.call, 0), height, width * columns, [=, &routines](const RowWork& work) {
            routines.multiply({.a = simd::one_strip(work.inputs[0], depth, depth),
                               .may_be_sparse = true,
                               .b = floats_at(work.addresses, weights),
                               .c = work.output,
                               .c_stride = columns,
                               .rows = width,
                               .columns = columns,
                               .finish = tail.at(work.addresses,
                                                 (work.image * height + work.rows.begin) * width * columns, columns)});
          }};
}

bool shares_loads(const Call& conv) {
  const WindowAxis across = window_axis_of(conv, 1);
  const Index pixels = conv.outputs[0].shape()[3];
  const Index half = across.kernel / 2;
  return (across.kernel == 3 || across.kernel == 5 || across.kernel == 7) && across.stride <= 2 &&
         across.dilation == 1 && pixels >= simd::SlidingRows::least_pixels && across.pad <= half &&
         across.place(pixels - 1, half) < across.size;
}

// As simd::SlidingRows wants them.
Slot add_sliding_filters(KernelChoice& choice, const RowLayer& layer, Index lanes) {
  const Shape& shape = layer.call.inputs[1].shape();
  const auto fill = [=, filters = shape[0], depth = shape[1], height = shape[2], width = shape[3]](
                        const float* from, const float* scales, float* to) {
    for (Index next = 0; next < filters; next += lanes) {
      const Index first = std::min(next, filters - lanes);
      for (Index i = 0; i < height * depth * width; ++i) {
        const Index tap = (i / width % depth * height + i / width / depth) * width + i % width;
        for (Index filter = first; filter < first + lanes; ++filter)
          *to++ = from[filter * depth * height * width + tap] * scales[filter];
      }
    }
  };
  return add_weights(choice, layer.call.inputs[1], layer.epilogue.affine, concat("sliding in vectors of ", lanes),
                     round_up(shape[0], lanes) * shape[1] * shape[2] * shape[3], fill);
}

RowStage sliding_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Shape& shape = layer.call.outputs[0].shape();
  const WindowAxis down = window_axis_of(layer.call, 0);
  const WindowAxis across = window_axis_of(layer.call, 1);
  const simd::SlidingRows form{.height = down.kernel,
                               .width = across.kernel,
                               .stride = across.stride,
                               .pad = across.pad,
                               .input_pixels = across.size,
                               .pixels = shape[3],
                               .channels = layer.call.inputs[0].shape()[1],
                               .filters = shape[1],
                               .depth = layer.call.inputs[1].shape()[1],
                               .step_down = down.stride};
  const Slot weights = add_sliding_filters(choice, layer, routines.lanes);
  const EpilogueOperands tail(choice, layer.epilogue, {}, false);
  const auto make = [=, &routines](const RowWork& work) {
    simd::SlidingRows rows = form;
    rows.inputs = work.inputs;
    rows.weights = floats_at(work.addresses, weights);
    rows.output = work.output;
    rows.output_stride = work.output_stride;
    rows.rows = work.rows.size();
    routines.slide_windows(rows, tail.at(work.addresses, 0, 0));
  };
  const Index at_once = down.dilation == 1 && down.stride < down.kernel ? routines.sliding_rows : 1;
  WindowAxis together = down;
  together.kernel += (at_once - 1) * down.stride;
  together.stride *= at_once;
  return {together, shape[2], shape[3] * shape[1], make, at_once};
}

// A depthwise convolution, or without weights a max pool.
RowStage window_stage(const RowLayer& layer, const simd::Routines& routines, KernelChoice& choice) {
  const Index channels = layer.call.outputs[0].shape()[1];
  const Index height = layer.call.outputs[0].shape()[2];
  const Index width = layer.call.outputs[0].shape()[3];
  const WindowAxis down = window_axis_of(layer.call, 0);
  const WindowAxis across = window_axis_of(layer.call, 1);
  const Slot slot = layer.kind == RowLayer::Kind::max_pool
                        ? no_slot
                        : add_depthwise_filters(choice, layer.call.inputs[1], layer.epilogue.affine);
  const EpilogueOperands tail(choice, layer.epilogue, {}, false);
  return {down, height, width * channels, [=, &routines, runs = runs_along(across, width)](const RowWork& work) {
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

}  // namespace

std::optional<RowLayer> as_row_layer(const Group& group, const Tuning& tuning) {
  using enum RowLayer::Kind;
  const simd::Routines& routines = *tuning.routines;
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
  if (groups > 1 && simd::SlidingRows::suits_groups(channels / groups, filters / groups, routines.lanes) &&
      window.kernel[1] == 3 && shares_loads(call) && !gains_from_winograd(call, tuning)) {
    return RowLayer{grouped, call, *epilogue};
  }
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
  return {{.kernel = 0}, height, width * channels, [=](const RowWork& work) {
            for (const Part& part : parts) {
              const float* from = part.pixel(work.addresses, (work.image * height + work.rows.begin) * width);
              for (Index x = 0; x < width; ++x) {
                std::copy_n(from + x * part.stride, part.channels, work.output + x * channels + part.first_channel);
              }
            }
          }};
}

void add_stages(const RowLayer& layer, const Tuning& tuning, KernelChoice& choice, std::vector<RowStage>& stages) {
  if (layer.kind == RowLayer::Kind::stem) return add_stem_stages(layer, tuning, choice, stages);
  const auto stage = layer.kind == RowLayer::Kind::pointwise             ? pointwise_stage
                     : layer.call.is("Conv") && shares_loads(layer.call) ? sliding_stage
                                                                         : window_stage;
  stages.push_back(stage(layer, *tuning.routines, choice));
}

}  // namespace tandem::cpu::tiled
