// What the rewrites of quantised graphs share.
#pragma once

#include <optional>

#include "planner/rewrite/expander.h"

namespace tandem::quantized {

std::vector<double> numbers_of(const Operand& constant);

// Offers each node in turn to `rewrite`.
class Rewriter {
 public:
  Rewriter(TypedGraph& graph, const Folding& folding) : graph_(graph), folding_(folding), expander_(graph, folding) {}
  virtual ~Rewriter() = default;

  void run();

 protected:
  // If it answers true, the last node that it has added computes the call's result.
  virtual bool rewrite(const Call& call) = 0;

  // A copy, since adding a node moves the others. Only nodes on this node's device count.
  std::optional<TypedNode> writer_of(const Operand& operand) const;

  // Whether it is left out, or the same constant for all shapes.
  bool is_fixed(const Operand& operand) const;

  // For a Quantize or a Dequantize: whether all elements have one known scale, which is moderate and positive.
  bool is_uniform(const Call& call) const;

  // The node that makes this float32 value from 8-bit activations, or else weights, with one scale.
  std::optional<TypedNode> dequantizer_of(const Operand& operand, bool of_weights = false) const;

  bool has_kernel_for(Call call) const;

  static Call call_of(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs = {});
  Operand add(Call call, std::optional<int> origin = {});
  Operand add(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs = {});
  Operand list(const Ints& numbers) { return expander_.add_constant(Tensor::of({std::ssize(numbers)}, numbers)); }
  Operand reshaped(const Operand& operand, const Shape& shape);

  TypedGraph& graph_;
  const Folding& folding_;
  Expander expander_;
  TypedNode node_;            // The one that is being rewritten.
  std::vector<int> writers_;  // For each value, its place among the nodes that are done.

 private:
  void note_writers();

  std::size_t noted_ = 0;
};

void rewrite_codes(TypedGraph& graph, const Folding& folding);
void rewrite_products(TypedGraph& graph, const Folding& folding);
void pack_narrow_weights(TypedGraph& graph, const Folding& folding);

}  // namespace tandem::quantized
