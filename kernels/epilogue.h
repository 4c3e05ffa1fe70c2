// What a tuned convolution or matrix product can absorb from the calls that follow it, on any device.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/target.h"
#include "kernels/activation.h"

namespace tandem {

// Constant steps on each output channel, which reduce to one scale of the weights and one bias.
struct ChannelAffine {
  struct Step {
    enum class Kind {
      scale,      // Times one source.
      shift,      // Plus `parameter` times one source.
      normalize,  // BatchNormalization, with four sources and `parameter` as its epsilon.
    };
    Kind kind;
    float parameter = 1;
  };

  struct Result {
    std::vector<double> scale;
    std::vector<double> shift;
  };

  std::int64_t channels = 1;
  float alpha = 1;  // Scales the product before any step.
  std::vector<Step> steps = {};
  std::vector<ValueId> sources = {};  // In the order that the steps use them. Each has one element, or one per channel.

  bool scales() const;
  bool shifts() const;

  // Names the steps and their parameters, for a Packed::form.
  std::string form() const;

  Result fold(std::span<const Tensor> tensors) const;

  // One element per channel.
  Packed bias(DType dtype = DType::float32) const;

  // The sources of folded weights: the weights themselves, and then this one's if it scales.
  std::vector<ValueId> weight_sources(ValueId weights) const;

  // The row-major float32 weights, each times its channel's scale, given the tensors of weight_sources.
  Tensor scaled_weights(std::span<const Tensor> tensors, int channel_axis) const;
};

std::optional<Activation> match_activation(const Call& call);

// output = activation(affine(product) + bias + residual_scale * residual) * factor
struct Epilogue {
  ChannelAffine affine = {};  // Beyond its alpha, it scales only if the weights are constant.
  Operand bias = {};          // One value per channel, known only at run time. With it, `affine` has no steps.
  Operand residual = {};      // Of the output's shape and, unless it is constant, its type.
  float residual_scale = 1;
  std::optional<Activation> activation = {};
  Operand factor = {};  // Of the output's shape and type, and not constant: the other half of a gated pair.
};

// For a group of float32 or 16-bit reals that starts with a convolution, Gemm or MatMul: all that follows the bare
// product, the first call's own bias included. Nothing if the group does not have that form.
// It has a factor only for a kernel that can apply one.
enum class Factor { refused, taken };
std::optional<Epilogue> match_epilogue(const Group& group, Factor factor = Factor::refused);

}  // namespace tandem
