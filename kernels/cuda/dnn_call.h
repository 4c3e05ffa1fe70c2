// Collects the operands and layouts of a cuDNN kernel, without cuDNN's headers.
#pragma once

#include <optional>
#include <string>

#include "graph/ops/nn/window.h"
#include "kernels/cuda/dnn_spec.h"
#include "kernels/cuda/families.h"

namespace tandem::cuda {

// Whether cuDNN can take a tensor: it has elements, few enough to index with 32 bits, and of a type that it knows.
bool suits_dnn(const TensorType& type);

// cuDNN wants at least two spatial axes, so a single one gets another of size 1 before it.
Shape image_shape(Shape shape);
DnnWindow image_window(const Window& window);

using LayoutRule = Strides (*)(const Shape&);  // Such as channels_last.

// Gathers the operands of one cuDNN kernel, and says where each will be.
class DnnCall {
 public:
  // `arrange` lays out its images and its output.
  DnnCall(DType dtype, LayoutRule arrange) : dtype_(dtype), arrange_(arrange) {}

  // An operand with these strides. A constant is converted to the kernel's type.
  DnnTensor read(const Operand& operand, const Strides& strides);

  // These are given to cuDNN with their image_shape.
  DnnTensor read_image(const Operand& operand);
  DnnTensor pack_image(Packed packed, const Shape& shape);
  DnnTensor image_at(int address, const Shape& shape) const;

  // Nothing if cuDNN has no engine for it.
  std::optional<KernelChoice> finish(std::string name, DnnSpec::Work work, const Call& last,
                                     const Context& context) const;

 private:
  int next_address() const { return static_cast<int>(operands_.size()); }

  DType dtype_;
  LayoutRule arrange_;
  decltype(KernelChoice::operands) operands_;
};

}  // namespace tandem::cuda
