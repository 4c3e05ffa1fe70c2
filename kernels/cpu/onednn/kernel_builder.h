// Wraps oneDNN's primitives as a Tandem kernel, with packed weights and a planned workspace.
#pragma once

#include <string>
#include <vector>

#include "kernels/cpu/onednn/primitive.h"

namespace tandem::cpu::onednn {

// A call to oneDNN costs microseconds, in which the portable kernels finish this many multiplications or moves.
inline constexpr double least_work = 2048;

// Where an argument of a primitive lies at launch.
struct Place {
  enum class Kind { operand, output, workspace };
  Kind kind = Kind::output;
  std::size_t at = 0;  // The operand's index, or the offset in the workspace.
};

struct Argument {
  int role = 0;  // A DNNL_ARG constant.
  Place place = {};
};

// The sum of an epilogue.
PostOps post_ops_of(const Epilogue& epilogue);

// The descriptor of an epilogue's bias under `shape`, or null if it has none.
MemoryDesc bias_desc(const Epilogue& epilogue, const Shape& shape);

// Puts together a kernel with one output from primitives that run one after another.
class KernelBuilder {
 public:
  KernelBuilder(int threads, const Operand& output, Strides output_strides);

  Place read(const Operand& operand, Strides strides);

  // Constant weights, folded and then moved from the row-major `plain` to `packed`, once.
  Place pack(const Operand& weights, const ChannelAffine& affine, int channel_axis, const MemoryDesc& plain,
             const MemoryDesc& packed);

  // Moves an argument to another layout in the workspace, on every launch.
  Place reorder(Place place, const MemoryDesc& from, const MemoryDesc& to);

  // Writes the output. `inputs` has neither the scratchpad nor the epilogue's bias and residual.
  KernelChoice finish(std::string name, const Primitive& primitive, std::vector<Argument> inputs,
                      const Epilogue& epilogue = {});

  struct Stage {
    Primitive primitive;
    std::vector<Argument> arguments;
  };

 private:
  Place add_operand(std::variant<Read, Packed> operand);
  Place add_workspace(const MemoryDesc& desc);
  Place add_residual(const Operand& residual);
  void add_stage(const Primitive& primitive, std::vector<Argument> arguments);

  int threads_;
  std::int64_t output_floats_;
  KernelChoice choice_;
  std::vector<Stage> stages_;
};

}  // namespace tandem::cpu::onednn
