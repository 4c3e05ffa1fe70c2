// Softmax, and layer and RMS normalisation, over rows that lie end to end.

#include "graph/ops/axes.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index least_row_length = 8;  // Shorter rows do not fill the vectors.
constexpr double work_per_element = 32;

// work(addresses, from, to, rows) takes operand 0 to the output.
template <class Work>
Kernel by_rows(const Operand& input, Index length, int most_threads, Work work) {
  const Index rows = input.type.count() / length;
  const int threads = threads_for(work_per_element * static_cast<double>(rows * length), rows, most_threads);
  return stateless([=](Addresses addresses) {
    parallel_for(threads, [&](int part) {
      const Range own = share_of(rows, part, threads);
      work(addresses, floats_at(addresses, 0) + own.begin * length, output_of(addresses) + own.begin * length,
           own.size());
    });
  });
}

bool is_softmax(const Call& call) { return call.is("Softmax") || call.is("LogSoftmax"); }

Shape normalized_shape(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  return {shape.begin() + axis_of(call), shape.end()};
}

// Any dense layout will do in which the axis is innermost.
std::optional<KernelChoice> choose_softmax(const Call& call, const Tuning& tuning) {
  const Operand& input = call.inputs[0];
  const int axis = axis_of(call);
  Strides strides = dense_like(input.shape(), input.layout.strides);
  if (strides[axis] != 1) strides = row_major(input.shape());
  if (strides[axis] != 1) return std::nullopt;
  const Index length = input.shape()[axis];
  KernelChoice choice{.name = "tiled:softmax", .outputs = {strides}};
  add_read(choice, input, strides, true);
  choice.kernel =
      by_rows(input, length, tuning.threads,
              [length, softmax = call.is("Softmax") ? tuning.routines->softmax : tuning.routines->log_softmax](
                  Addresses, const float* from, float* to, Index rows) { softmax(from, to, rows, length); });
  return choice;
}

KernelChoice choose_normalization(const Call& call, const Tuning& tuning) {
  const Operand& input = call.inputs[0];
  const Index length = call.inputs[1].type.count();
  KernelChoice choice{.name = "tiled:normalize", .outputs = {row_major(input.shape())}};
  add_read(choice, input, choice.outputs[0], input.type.count() > length);
  const Slot scale = add_read(choice, call.inputs[1], row_major(call.inputs[1].shape()));
  const Slot bias = call.has_input(2) ? add_read(choice, call.inputs[2], row_major(call.inputs[2].shape())) : no_slot;
  const auto normalize = call.is("RMSNormalization") ? tuning.routines->normalize_rms : tuning.routines->normalize;
  choice.kernel =
      by_rows(input, length, tuning.threads,
              [=, epsilon = call.attrs.real("epsilon")](Addresses addresses, const float* from, float* to, Index rows) {
                normalize(from, to, rows, length, floats_at(addresses, scale), floats_at(addresses, bias), epsilon);
              });
  return choice;
}

}  // namespace

bool is_rowwise(const Call& call) {
  if (call.outputs[0].dtype() != DType::float32) return false;
  if (is_softmax(call)) return call.inputs[0].shape()[axis_of(call)] >= least_row_length;
  if ((!call.is("LayerNormalization") && !call.is("RMSNormalization")) || call.inputs[0].dtype() != DType::float32) {
    return false;
  }
  const Shape row = normalized_shape(call);
  return call.inputs[1].shape() == row && (!call.has_input(2) || call.inputs[2].shape() == row) &&
         call.inputs[1].type.count() >= least_row_length;
}

std::optional<KernelChoice> choose_rowwise(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (group.size() != 1 || !is_rowwise(call)) return std::nullopt;
  return is_softmax(call) ? choose_softmax(call, tuning) : choose_normalization(call, tuning);
}

}  // namespace tandem::cpu::tiled
