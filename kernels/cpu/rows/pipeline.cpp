// Runs several layers row by row. Each thread makes a band of the last layer's rows, and asks each layer for the rows
// that the next one needs, which it keeps in a ring. Rows where two bands meet are made by both threads.

#include <array>

#include "graph/flops.h"
#include "kernels/cpu/rows/stage.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr std::size_t most_layers = 7;
constexpr Index cached_image_floats = 64 << 10;   // A smaller image stays in the cache anyway.
constexpr Index cached_weight_floats = 16 << 10;  // Weights are passed once for each row.
constexpr Index least_band_rows = 6;

bool starts_layer(const Call& call) { return call.is("Conv") || call.is("MaxPool"); }

std::optional<std::vector<RowLayer>> row_layers(const ConcatInput& joined, const Tuning& tuning) {
  const Group& group = joined.rest;
  std::vector<RowLayer> layers;
  for (auto first = group.begin(); first != group.end();) {
    const auto end = std::find_if(first + 1, group.end(), starts_layer);
    std::optional<RowLayer> layer = as_row_layer({first, end}, tuning);
    if (!layer) return std::nullopt;
    if (first != group.begin() && (layer->kind == RowLayer::Kind::stem || layers.back().epilogue.residual ||
                                   first->inputs[0].value != (first - 1)->outputs[0].value ||
                                   layer->epilogue.residual.value == first->inputs[0].value)) {
      return std::nullopt;
    }
    layers.push_back(std::move(*layer));
    first = end;
  }
  const RowLayer::Kind first = layers.front().kind;
  if (first == RowLayer::Kind::pointwise && layers.size() == 1) return std::nullopt;
  if (first == RowLayer::Kind::stem && joined.rest.front().inputs[0].value != joined.parts[0].value)
    return std::nullopt;
  return layers.size() <= most_layers ? std::optional(layers) : std::nullopt;
}

bool gains_from_fusing(const std::vector<RowLayer>& layers, int threads) {
  const Shape& output = layers.back().call.outputs[0].shape();
  const auto has_small_weights = [](const RowLayer& layer) {
    return !layer.call.has_input(1) || layer.call.inputs[1].type.count() <= cached_weight_floats;
  };
  const auto has_large_input = [](const RowLayer& layer) {
    return layer.call.inputs[0].type.count() / layer.call.inputs[0].shape()[0] >= cached_image_floats;
  };
  return output[0] * output[2] >= least_band_rows * threads && std::ranges::all_of(layers, has_small_weights) &&
         std::all_of(layers.begin() + 1, layers.end(), has_large_input);
}

class Pipeline {
 public:
  Pipeline(KernelChoice& choice, const std::vector<Operand>& parts, const std::vector<RowLayer>& layers,
           const Tuning& tuning) {
    const Operand& input = parts.front();
    if (parts.size() > 1) {
      stages_.push_back(joining_stage(parts, choice));
    } else if (layers.front().kind != RowLayer::Kind::stem) {
      input_ = add_read(choice, input, channels_last(input.shape()));
      input_row_floats_ = input.shape()[1] * input.shape()[3];
    }
    double work = 0;
    for (const RowLayer& layer : layers) {
      add_stages(layer, tuning, choice, stages_);
      work += 16 * static_cast<double>(layer.call.outputs[0].type.count());
    }
    image_steps_ = divide_up(stages_.back().height, stages_.back().rows_at_once);
    steps_ = layers.back().call.outputs[0].shape()[0] * image_steps_;
    threads_ = threads_for(work, steps_, tuning.threads);

    Index floats = std::ranges::max(stages_, {}, &RowStage::scratch_floats).scratch_floats;
    for (std::size_t index = 0; index + 1 < stages_.size(); ++index) {
      const RowStage& stage = stages_[index];
      const Index rows = std::min(stages_[index + 1].down.span() + stage.rows_at_once - 1, stage.height);
      rings_.push_back({floats, round_up(rows, stage.rows_at_once), staggered(stage.row_floats)});
      floats += rings_.back().rows * rings_.back().stride;
    }
    workspaces_ = ThreadWorkspaces(choice, floats, threads_, tuning);
  }

  void operator()(Addresses addresses) const {
    const RowStage& last = stages_.back();
    parallel_for(threads_, [&](int part) {
      Band band{addresses, workspaces_.of(addresses, part)};
      const Range steps = share_of(steps_, part, threads_);
      for (Index step = steps.begin; step < steps.end; ++step) {
        if (step % image_steps_ == 0) band.made = {};
        band.image = step / image_steps_;
        const Index row = band.image * last.height + step % image_steps_ * last.rows_at_once;
        make(band, stages_.size() - 1, step % image_steps_, output_of(addresses) + row * last.row_floats,
             last.row_floats);
      }
    });
  }

 private:
  struct Ring {
    Index offset;
    Index rows;
    Index stride;

    float* row(float* workspace, Index y) const { return workspace + offset + y % rows * stride; }
  };

  struct Band {
    Addresses addresses;
    float* workspace;  // The stages' scratch, and then the rings.
    Index image = 0;
    std::array<Index, most_layers + 1> made = {};  // For each stage, one past the last step in its ring.
  };

  // A step is the rows that a stage makes at once.
  void make(Band& band, std::size_t index, Index step, float* output, Index output_stride) const {
    const RowStage& stage = stages_[index];
    const WindowAxis& down = stage.down;
    if (index > 0) {
      const Ring& ring = rings_[index - 1];
      const Index at_once = stages_[index - 1].rows_at_once;
      const Index top = down.place(step, 0);
      Index& made = band.made[index - 1];
      for (made = std::max(made, top / at_once); made * at_once < std::min(down.size, top + down.span()); ++made)
        make(band, index - 1, made, ring.row(band.workspace, made * at_once), ring.stride);
    }
    std::array<const float*, most_stage_inputs> inputs;
    for (Index tap = 0; tap < down.kernel; ++tap) {
      const Index row = down.place(step, tap);
      inputs[tap] = !down.holds(row) ? nullptr
                    : index > 0
                        ? rings_[index - 1].row(band.workspace, row)
                        : floats_at(band.addresses, input_) + (band.image * down.size + row) * input_row_floats_;
    }
    const Range rows{step * stage.rows_at_once, std::min((step + 1) * stage.rows_at_once, stage.height)};
    stage.make({band.addresses, band.image, rows, inputs.data(), output, output_stride, band.workspace});
  }

  std::vector<RowStage> stages_;
  std::vector<Ring> rings_;  // For the rows of each stage but the last.
  Slot input_ = no_slot;
  Index input_row_floats_ = 0;
  Index image_steps_ = 0;  // Of the last stage.
  Index steps_ = 0;
  int threads_ = 1;
  ThreadWorkspaces workspaces_;
};

}  // namespace

bool fuses_pipeline(const Group& group, const Tuning& tuning) {
  if (!starts_layer(group.front()) && !group.front().is("Concat")) return false;
  const std::optional<ConcatInput> joined = split_concat(group);
  const auto layers = joined ? row_layers(*joined, tuning) : std::nullopt;
  return layers && (layers->size() > 1 ? gains_from_fusing(*layers, tuning.threads) : joined->parts.size() > 1);
}

std::optional<KernelChoice> choose_pipeline(const Group& group, const Tuning& tuning) {
  const std::optional<ConcatInput> joined = split_concat(group);
  const auto layers = joined ? row_layers(*joined, tuning) : std::nullopt;
  if (!layers) return std::nullopt;
  KernelChoice choice{.name = "tiled:rows", .outputs = {channels_last(group.back().outputs[0].shape())}};
  choice.kernel = stateless(Pipeline(choice, joined->parts, *layers, tuning));
  constexpr double flops_of_a_pools_tap = 8;
  double operations = 0;
  double flops = 0;
  for (const Call& call : group) {
    operations += flops_of(call);
    const Ints window = call.is("MaxPool") ? call.attrs.integers("kernel_shape") : Ints();
    flops += window.empty()
                 ? flops_of(call)
                 : flops_of_a_pools_tap * static_cast<double>(window[0] * window[1] * call.outputs[0].type.count());
  }
  choice.slowdown = flops / operations;
  return choice;
}

}  // namespace tandem::cpu::tiled
