// Tells a SizeTracer how the layouts, kernels, weights and extents of tasks follow from the shapes.
#pragma once

#include "planner/sizes/size_tracer.h"

namespace tandem {

// A weight's variables.
struct WeightVariables {
  Variable weight = no_variable;
  Variable extent = no_variable;
};

// A kernel's variables.
struct ChoiceVariables {
  Variable choice = no_variable;
  Variable workspace = no_variable;
  std::vector<WeightVariables> operands = {};
};

// The extent of a value that lies so in its buffer.
Extent extent_of(const Shape& shape, std::size_t element_bytes, const Layout& layout);

// How a device stores a constant that a kernel reads with these strides.
Packed packing_of(const TensorType& type, const Read& read, DeviceId device);

// Without a tracer, it does nothing and gives no variables.
class TaskTracer {
 public:
  explicit TaskTracer(SizeTracer* tracer) : tracer_(tracer) {}

  // `result` is what the view made of `input`.
  void view(const Call& call, std::size_t output, const Layout& input, const Layout& result) const;

  ChoiceVariables choice(const Group& group, const Target& target, const Support& support) const;

  // For a constant that is stored as it is, to be viewed or copied.
  WeightVariables constant(const Operand& constant, DeviceId device) const;

  Variable extent(const Operand& operand, const Layout& layout) const;

  // The largest of some extents, which now has `bytes`.
  Variable largest(const std::vector<Variable>& extents, std::size_t bytes) const;

  void assume_equal(Variable a, Variable b) const {
    if (tracer_ != nullptr) tracer_->assume_equal(a, b);
  }

 private:
  WeightVariables weight(const Group& group, Variable choice, std::size_t operand, const KernelChoice& traced,
                         DeviceId device) const;

  SizeTracer* tracer_;
};

}  // namespace tandem
