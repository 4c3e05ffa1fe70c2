// The activations that a convolution or a matrix product can apply to its result.
#pragma once

namespace tandem {

struct Activation {
  enum class Kind {
    leaky_relu,    // With `alpha` as the slope below zero.
    clip,          // From `alpha` to `beta`, which may be infinite.
    sigmoid,       //
    tanh,          //
    hard_sigmoid,  // alpha * x + beta, clipped from 0 to 1.
    hard_swish,    // The same, times x.
    swish,         // x * sigmoid(x)
    gelu,          // With erf.
  };
  Kind kind;
  float alpha = 0;
  float beta = 0;
};

}  // namespace tandem
