// An operator's definition (like ONNX's OpSchema), and a Call, which applies one to operands of known shapes.
#pragma once

#include <tandem/attributes.h>
#include <tandem/tensor.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout.h"

namespace tandem {

struct KernelChoice;
struct Operator;

// An index into Graph::values.
using ValueId = int;
inline constexpr ValueId no_value = -1;  // An optional input or output that is left out.

// A value whose shape is known.
struct Operand {
  ValueId value = no_value;
  TensorType type = {};
  Tensor constant = {};       // Its elements, when they are known before the run.
  Layout layout = {};         // How it lies in memory now. Set only for the inputs that a Target is asked about.
  bool is_rectified = false;  // Set for the same: it comes from a ReLU, so many of its elements are likely to be zero.

  explicit operator bool() const { return value != no_value; }
  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int rank() const { return type.rank(); }
};

// An operator applied to operands.
struct Call {
  const Operator* op = nullptr;
  Attributes attrs = {};
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};  // While `infer` or `expand` runs, only their number and presence are known.

  bool is(std::string_view op_name) const;
  bool has_input(std::size_t index) const { return index < inputs.size() && inputs[index]; }
  bool has_output(std::size_t index) const { return index < outputs.size() && outputs[index]; }
};

// Adds nodes on behalf of an operator that is defined in terms of others. They are inferred, expanded and folded as
// they are added, and run on the device of the node that they stand for.
class Expansion {
 public:
  virtual ~Expansion() = default;
  virtual Operand constant(Tensor tensor) = 0;

  // A constant for the caller to fill in before any use. One that is too large is refused before it takes memory.
  virtual Operand blank(const TensorType& type) { return constant(Tensor(type)); }

  // In a model with free sizes, the same elements as a value that is not folded further. A mask or a table that is
  // made from it is then computed in each run, and not stored for each set of shapes. Otherwise, the constant itself.
  virtual Operand at_run_time(const Operand& constant) { return constant; }

  virtual std::vector<Operand> add(std::string_view op, std::vector<Operand> inputs, Attributes attrs,
                                   std::size_t output_count) = 0;

  Operand add(std::string_view op, std::vector<Operand> inputs, Attributes attrs = {}) {
    return add(op, std::move(inputs), std::move(attrs), 1).front();
  }
};

// The kernel of a call on a device. Throws if it was not made for that device.
using OwnKernel = std::function<KernelChoice(const Call&, DeviceId)>;

struct Arity {
  static constexpr int unbounded = std::numeric_limits<int>::max();
  int min = 1;  // The first `min` must be present; when unbounded, all must.
  int max = 1;
};

// In the order of Attribute's alternatives.
enum class AttributeKind { integer, real, text, integers, reals, tensor };

// Once a node is in a Graph, each attribute has the kind that is declared here, and the defaults are filled in.
struct AttributeSpec {
  std::string name;
  AttributeKind kind;
  std::optional<Attribute> default_value = {};
  bool required = false;
};

// What an operator means, on any device. Its rules throw an Error with a cause and a mend; callers add the place.
struct Operator {
  std::string name;
  Arity inputs = {};
  Arity outputs = {};
  std::vector<AttributeSpec> attributes = {};

  // Inputs whose elements decide a shape. They are constant by the time that any rule below sees them: if need be, the
  // graph is cut into stages before the node. So an expansion must give only constants to the shape inputs of others.
  std::vector<int> shape_inputs = {};

  // For an operator whose outputs have a size that depends on the data. The internal `op` takes the same inputs and
  // attributes. It gives every output, padded to its greatest size, and then the true size as an int64[1].
  struct Padded {
    std::string op;
    // Where an output has that size. Nothing if it is not padded.
    std::optional<std::int64_t> (*axis)(const Attributes&, std::size_t output) = nullptr;
  };
  std::optional<Padded> padded = {};

  // Tried first: the values that replace the outputs, or nothing if this call is one for a kernel. A result may be one
  // of the inputs, a constant, or an empty Operand for a value that is absent, as in a branch that is not taken.
  std::function<std::optional<std::vector<Operand>>(const Call&, Expansion&)> expand = {};

  // Checks the call and gives one type per output. May be unset if `expand` always answers.
  std::function<std::vector<TensorType>(const Call&)> infer = {};

  // For a call that has passed `infer`, on a device that has no kernel for it as a whole: the values that replace it.
  std::function<std::vector<Operand>(const Call&, Expansion&)> decompose = {};

  // Set for an operator that needs no kernel: how an output lies in the memory of input 0, given that input's layout.
  // It may answer nothing, except when the input is row-major.
  std::function<std::optional<Layout>(const Call&, std::size_t output, const Layout& input)> view = {};

  // Set for a precompiled or custom operator, which is never folded or fused. A precompiled one stays on the type of
  // device that it is pinned to.
  OwnKernel own_kernel = {};

  bool elementwise = false;       // Each output element depends only on the same element of each broadcast input.
  bool reads_only_types = false;  // Its expansion never reads an input's elements, as with Shape.
  bool updates_state = false;     // Input 0 is a state, and the output takes its memory and keeps its other elements.
  bool takes_absent = false;  // Sees absent inputs as left out. With any other operator, they make the outputs absent.
  bool internal = false;      // Made by passes and expansions; not allowed in a file.
  bool custom = false;        // The caller's: its own_kernel is for the CPU, and it takes any attributes.
  bool takes_narrow = false;  // Its kernels know the types of base/narrow_types.h. So does every view.
  bool widens_weights = false;  // It is not folded if input 0 is a quantised weight, which is to stay small.
  bool has_parameters = false;  // No rule or Target looks at the elements of any input but the first.
};

inline bool Call::is(std::string_view op_name) const { return op->name == op_name && !op->custom; }

// Every built-in operator, sorted by name. Those that are `internal`, and When, Either, Log2, Log10 and Copy,
// are not ONNX's. The planner itself knows two:
//   Copy, with text attributes "from" and "to", is an identity that guides placement;
//   Reorder, internal, writes its input with the dense "strides" of its attribute.
const std::vector<Operator>& operators();
const Operator* find_operator(std::string_view name);

// Checks names and kinds against the operator, turns integers into reals where it wants those, and adds the defaults.
Attributes complete_attributes(const Operator& op, const Attributes& given);

}  // namespace tandem
