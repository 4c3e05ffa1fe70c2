// What symbolic inference knows of a value, and what an operator's inference rule is given.
#pragma once

#include <exception>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "planner/symbolic/size.h"

namespace tandem::symbolic {

// Enough for the pads of a tensor of any rank.
inline constexpr std::int64_t most_elements = 128;

// What holds for a value in every run that computes it.
struct ValueInfo {
  std::optional<DType> dtype = {};
  std::optional<Sizes> shape = {};
  std::optional<Sizes> elements = {};  // Of an int64, int32 or bool tensor that has at most `most_elements`.
  Tensor constant = {};
  bool absent = false;  // No run computes it.
  bool opaque = false;  // It follows from a custom operator that could not be asked.

  std::optional<TensorType> fixed_type() const;
};

// Ends a rule that lacks a fact, or whose node is malformed.
struct Unproved : std::exception {};

template <class T>
const T& proved(const std::optional<T>& fact) {
  if (!fact) throw Unproved();
  return *fact;
}

// One output of a node, and what is known of the node's inputs. The getters throw Unproved, or std::out_of_range.
struct InferenceContext {
  const Node& node;
  std::vector<const ValueInfo*> inputs;  // Null for one that is left out.
  std::size_t output = 0;

  bool is(std::string_view op) const { return node.op->name == op; }
  const Attributes& attrs() const { return node.attrs; }
  bool has(std::size_t input) const { return input < inputs.size() && inputs[input] != nullptr; }

  const ValueInfo& info(std::size_t input) const;
  DType dtype(std::size_t input) const { return proved(info(input).dtype); }
  const Sizes& shape(std::size_t input) const { return proved(info(input).shape); }
  int rank(std::size_t input) const { return static_cast<int>(shape(input).size()); }
  const Sizes& elements(std::size_t input) const { return proved(info(input).elements); }

  // For an input that can have no other rank.
  Sizes shape_of_rank(std::size_t input, std::size_t rank) const;

  // The node as a call, for inputs whose types are all fixed.
  Call fixed_call() const;

  // The "axis" attribute, as an axis of input 0.
  int axis() const;

  // The axes of a tensor of this rank that an input lists. Nothing if only their number is known.
  std::optional<Ints> axes(std::size_t input, int rank) const;
};

// Nothing unless all are fixed.
std::optional<Ints> fixed_sizes(const Sizes& sizes);

Size product(const Sizes& sizes);

// Each throws Unproved, std::out_of_range or an Error where it cannot tell.
DType dtype_of_output(const InferenceContext& context);
Sizes shape_of_output(const InferenceContext& context);
Sizes elements_of_output(const InferenceContext& context, const TensorType& type);

}  // namespace tandem::symbolic
