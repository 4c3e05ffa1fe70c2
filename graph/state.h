// The outputs of a graph that feed inputs of its next run, and stay inside a State meanwhile.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/inputs.h"

namespace tandem {

inline constexpr std::int64_t largest_capacity = 1 << 30;

// The most tokens of a prompt that run at once, where it may run in pieces.
inline constexpr std::int64_t piece_tokens = 512;

// An axis of one of the caller's inputs.
struct InputAxis {
  std::size_t input = 0;
  int axis = 0;

  friend bool operator==(const InputAxis&, const InputAxis&) = default;
};

// One input with the output that feeds it. In memory, `axis` is outermost, so each position is one range of bytes.
struct StateTensor {
  enum class Kind {
    replaced,  // Each run may write all of it, in any shape.
    appended,  // It grows along `axis`, and the graph sees the positions that it holds.
    slotted,   // The graph sees all its capacity, and a Cursor says where to write.
  };

  std::size_t input = 0;
  std::size_t output = 0;
  Kind kind = Kind::replaced;
  int axis = 0;
  bool is_narrowed = false;  // The graph's float32 is stored as float16.
  // For each free axis, the one whose size it starts with. Without one, it starts empty.
  std::vector<std::optional<InputAxis>> follows = {};
  std::size_t cursor = 0;
  bool is_joined = false;    // It is replaced, but something is joined to it along `axis`, so it may grow.
  bool may_be_kept = false;  // A branch may give it nothing, which leaves it as it is, as in merged encoder-decoders.

  // A run that fails must leave the old value.
  std::size_t copies() const { return kind == Kind::replaced ? 2 : 1; }
};

// An input that Tandem adds, with a position for each row of the batch.
struct Cursor {
  std::size_t input = 0;
  // As for GroupQueryAttention: it is that of the last new token, which must follow the old ones, and no later slot is
  // read. Otherwise it is that of the first, which may be anywhere, and unwritten slots are zeros.
  bool is_sequential = false;
  std::optional<InputAxis> tokens = {};  // Gives the number of new tokens, unless that is `fixed_tokens`.
  std::int64_t fixed_tokens = 0;
};

// The graph's inputs are the caller's, then the cursors, and then the state's. Its outputs are the caller's, and then
// the state's.
struct StateSpec {
  std::size_t caller_inputs = 0;
  std::size_t caller_outputs = 0;
  std::int64_t capacity = 0;
  std::vector<StateTensor> tensors = {};
  std::vector<Cursor> cursors = {};

  // Computes the cursors from these of the caller's inputs, on the host, before the run. So a wrong length is refused
  // before anything is written, and the plan does not depend on the width of a mask.
  std::shared_ptr<const Graph> prelude = {};
  std::vector<std::size_t> prelude_inputs = {};
  std::vector<bool> is_unread = {};  // For each of the caller's inputs: whether only the prelude reads it.

  std::vector<InputAxis> token_axes = {};    // They count the new tokens,
  std::vector<InputAxis> total_axes = {};    // and these the old ones too.
  bool are_totals_guessed = false;           // If so, they explain a failure but cause none.
  std::optional<InputAxis> other_axis = {};  // Some other length, such as an encoder's.

  // Set if a prompt is proved to give the same results in pieces. For each of the caller's outputs: whether it has the
  // tokens on axis 1. If not, it is the last token's.
  std::optional<std::vector<bool>> piecewise = {};
};

// A state tensor as one stage meets it.
struct StatePort {
  StateTensor tensor;
  DeviceId device;
  int node = 0;    // One of the stage's that uses it, to which its conversions are credited.
  int input = -1;  // Among the stage's, or -1.
  int output = -1;
  bool is_read_later = false;  // By another stage.
};

// For each tensor, the node on whose device it lives: the one that uses it. It may be no_node.
std::vector<int> state_holders(const Graph& graph);

// The type of a state tensor before its first run, for these shapes of the caller's inputs.
TensorType initial_type(const Graph& graph, const StateTensor& tensor, std::span<const Shape> inputs);

// The bytes that it needs when it is full.
std::size_t capacity_bytes(const Graph& graph, const StateTensor& tensor, TensorType initial);

// The shape in which the plan sees an input that only the prelude reads.
Shape unread_shape(const InputSpec& spec, Shape given);

// The shapes of the caller's inputs in a typical run: `tokens` new ones for one row, in a state that is half full.
// `specs` are the graph's, and the sizes that they fix come first.
std::vector<Shape> typical_shapes(const StateSpec& state, std::span<const InputSpec> specs, std::int64_t tokens);

// The positions that the state holds before that run.
std::int64_t typical_length(const StateSpec& state, std::span<const InputSpec> specs, std::int64_t tokens);

// Whether it has state, and takes any number of tokens. If so, prompt_shapes gives those of the inputs that have them.
bool takes_prompts(const Graph& graph);
Shapes prompt_shapes(const Graph& graph, std::int64_t tokens);

// The types of all inputs as the plan of that run sees them.
std::vector<TensorType> typical_types(const Graph& graph, std::span<const InputSpec> specs);

}  // namespace tandem
