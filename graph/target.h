// What the planner may ask of a device: which nodes it fuses, and which kernel and layouts it wants for them. It is the
// compile-time half of a back end; kernels/device.h is the run-time half.
#pragma once

#include <tandem/device_id.h>
#include <tandem/error.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "graph/operator.h"

namespace tandem {

class Queue;

// Every buffer in an arena, and every packed weight, starts at a multiple of this.
inline constexpr std::size_t buffer_alignment = 256;

// Calls that one kernel computes. The group's outputs are those of the last call, and a Target never sees a group with
// only empty ones. It is a chain: each later call reads the only output of the one before it, which nothing else needs.
// For Target::fuses_graph, calls may read any earlier ones, and a last call of Results then lists several outputs.
using Group = std::vector<Call>;

// In order: the first element of each of KernelChoice::operands, each output (null if left out), the workspace (null
// if empty), and the fault flag (null without KernelChoice::fault), in whose place KernelChoice::shares_workspace gets
// the end of the workspace. The span is valid and unchanged until the run ends.
using Addresses = std::span<std::byte* const>;

// Starts a kernel's work on the queue that it was made for, and allocates nothing.
using Launch = std::function<void(Addresses)>;

// Makes a Launch for one queue of one Session. Called from any thread; the planner only carries it.
// Neither it nor its Launch may hold a constant's Tensor, so that weights can be let go once they are packed. Nor may
// they depend on the elements of a real constant that has several, since layers with other weights share it.
using Kernel = std::function<Launch(Queue&)>;

// A value as a kernel wants to read it. Unless it already lies so, the planner reorders it first, and for that the
// strides must be dense. A constant is stored on the device with these strides.
struct Read {
  ValueId value = no_value;
  Strides strides = {};
  std::size_t alignment = 1;  // In bytes. Above 1, it is also never the caller's memory.
  // Output 0 may take this operand's memory. The planner does so only if both have the same bytes and nothing else
  // needs them, so the kernel must work either way.
  bool may_overwrite = false;
};

// A weight in a kernel's own form, made once on the host from constants.
struct Packed {
  std::vector<ValueId> sources;
  std::string form;  // Equal sources and form must mean equal bytes: it names the transform and all its parameters.
  std::size_t bytes = 0;
  std::function<void(std::span<const Tensor> sources, std::byte* packed)> fill;
  bool ignores_shapes = false;  // Of its sources. So a constant and a reshaped view of it are stored once.
};

struct KernelChoice {
  std::string name;  // For reports: "onednn:conv", "portable:elementwise".
  std::vector<std::variant<Read, Packed>> operands = {};
  std::vector<Strides> outputs = {};  // Dense, one for each output of the last call.
  std::size_t workspace_bytes = 0;
  // For faults that depend on the data: the run throws this if the kernel sets its flag, a uint32 in page-locked
  // memory.
  std::optional<Error::Fields> fault = {};
  Kernel kernel = {};
  double slowdown = 1;      // For predictions: see Work::slowdown.
  std::string engine = {};  // Which of its kernels a vendor's library has picked.
  std::string note = {};    // For the user, if this is a fall-back: what was lost, and why.
  int launches = 1;         // On an accelerator. A call of a vendor's library counts as one.
  // For the host alone. A plan gives all such kernels one workspace, as large as any asks for, and tells them its end.
  // So each can give a thread the same part, which then never moves between the cores' caches. It excludes `fault`.
  bool shares_workspace = false;
};

struct Refusal {
  std::string reason;
  std::string note = {};  // As in KernelChoice, for a fused group that will be split.
};

using Support = std::variant<KernelChoice, Refusal>;

// The questions that a planner may ask of a device. Needs no hardware, and may be asked from any thread.
class Target {
 public:
  virtual ~Target() = default;

  virtual DeviceId id() const = 0;

  // True when it answers from a description, because the device is absent.
  virtual bool estimated() const { return false; }

  // Why the device has no kernel at all for this operator. Asked once, when nodes are placed.
  virtual std::optional<Refusal> refuses(const Operator& /*op*/) const { return std::nullopt; }

  // Whether it has a kernel for this call of an operator that could be decomposed. Then `choose` must not refuse it.
  virtual bool keeps_whole(const Call& /*call*/) const { return false; }

  // For a call that it does not keep whole: a note for the user, if that is a fall-back.
  virtual std::string note_on_parts(const Call& /*call*/) const { return {}; }

  // Whether a kernel for attention takes long to make, and serves only one length. Lengths that vary are then padded.
  virtual bool compiles_attention() const { return false; }

  // The 16-bit type, if any, that float32 convolutions and matrix products are to run in. The planner then retypes
  // activations, but not constants: a call with a 16-bit output may have float32 constants.
  virtual std::optional<DType> half_type() const { return std::nullopt; }

  // Whether all arithmetic on float16 and bfloat16 is to run in float32. Here too the planner retypes activations, but
  // not constants: a call with a float32 output may have 16-bit constants.
  virtual bool prefers_float32() const { return false; }

  // Whether `group`, which without its last call was already worth fusing, still is. Cheap; layouts are not yet known.
  virtual bool fuses(const Group& group) const = 0;

  // Whether one kernel computes a group that need not be a chain. Then `choose` must not refuse it. Asked only if
  // `counts_launches`, once the chains have grown.
  virtual bool fuses_graph(const Group& /*group*/) const { return false; }

  // Whether a launch costs so much beside its work that kernels are worth joining, as products that share a factor.
  virtual bool counts_launches() const { return false; }

  // How many queues may compute at once.
  virtual int compute_queues() const { return 1; }

  // Fixes the kernel, its layouts and its workspace. A fused group that is refused is asked again without its last
  // call.
  virtual Support choose(const Group& group) const = 0;

  // Grows when a kernel that it chose has proved not to launch, and so `choose` will now answer otherwise.
  virtual int revision() const { return 0; }

  // Whether a copy from another accelerator can bypass the host.
  virtual bool copies_directly_from(DeviceId /*peer*/) const { return false; }
};

// Computes a call whose inputs are all constant, giving one row-major tensor per output that is present.
using Evaluator = std::function<std::vector<Tensor>(const Call&)>;

}  // namespace tandem
