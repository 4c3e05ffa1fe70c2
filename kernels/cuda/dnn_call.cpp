#include "kernels/cuda/dnn_call.h"

#include <limits>
#include <utility>

#include "kernels/store_reals.h"

namespace tandem::cuda {

bool suits_dnn(const TensorType& type) {
  return is_floating(type.dtype) && type.dtype != DType::float64 && type.count() > 0 &&
         type.count() <= std::numeric_limits<std::int32_t>::max();
}

Shape image_shape(Shape shape) {
  if (shape.size() == 3) shape.insert(shape.begin() + 2, 1);
  return shape;
}

DnnWindow image_window(const Window& window) {
  const auto widened = [](Ints values, std::int64_t neutral) {
    if (values.size() == 1) values.insert(values.begin(), neutral);
    return values;
  };
  return {widened(window.kernel, 1), widened(window.strides, 1), widened(window.dilations, 1),
          widened(window.pads_begin, 0), widened(window.pads_end, 0)};
}

DnnTensor DnnCall::read(const Operand& operand, const Strides& strides) {
  DnnTensor tensor{next_address(), operand.shape(), strides};
  if (operand.dtype() == dtype_) {
    operands_.emplace_back(Read{operand.value, strides, dnn_alignment});
  } else {
    operands_.emplace_back(converted_constant(operand, dtype_, strides));
  }
  return tensor;
}

DnnTensor DnnCall::read_image(const Operand& operand) {
  return image_at(read(operand, arrange_(operand.shape())).address, operand.shape());
}

DnnTensor DnnCall::pack_image(Packed packed, const Shape& shape) {
  DnnTensor tensor = image_at(next_address(), shape);
  operands_.emplace_back(std::move(packed));
  return tensor;
}

std::optional<KernelChoice> DnnCall::finish(std::string name, DnnSpec::Work work, const Call& last,
                                            const Context& context) const {
  const Shape& shape = last.outputs[0].shape();
  const DnnSpec spec{.work = std::move(work),
                     .output = image_at(next_address(), shape),
                     .dtype = dtype_,
                     .allows_tf32 = dtype_ == DType::float32 && context.precision == Precision::tf32};
  Preparation preparation = context.vendor.prepare(spec);
  auto* prepared = std::get_if<Prepared>(&preparation);
  if (!prepared) return context.refuse(std::get<Refusal>(preparation).reason);
  KernelChoice choice{.name = std::move(name),
                      .operands = operands_,
                      .outputs = {arrange_(shape)},
                      .workspace_bytes = prepared->workspace_bytes,
                      .kernel = std::move(prepared->kernel),
                      .engine = std::move(prepared->engine),
                      .note = std::move(prepared->note)};
  choice.outputs.resize(last.outputs.size());
  return choice;
}

DnnTensor DnnCall::image_at(int address, const Shape& shape) const {
  return {address, image_shape(shape), arrange_(image_shape(shape))};
}

}  // namespace tandem::cuda
