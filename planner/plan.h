// The planner's result: the launches, copies and waits of one run in order, with every address.
#pragma once

#include <tandem/device_id.h>
#include <tandem/tensor.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "graph/target.h"

namespace tandem {

using DeviceBytes = std::map<DeviceId, std::size_t>;

// A number or a kernel that may differ for other input shapes. It is an index into a SizeProgram.
using Variable = int;
inline constexpr Variable no_variable = -1;

enum class Space {
  arena,   // `index` is into Plan::arenas.
  weight,  // Into Plan::weights. Never written.
  input,   // Into Plan::inputs: the caller's memory. Never written.
  output,  // Into Plan::outputs: the caller's memory.
};

// The bytes that a step touches. For a strided operand, that is all from its lowest element to its highest.
struct ByteRange {
  Space space = Space::arena;
  int index = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::size_t first_element = 0;  // From `offset`; not 0 only with negative strides.
  // Names what one write left there, so that a read can be checked against it. Unused for weights and inputs.
  int content = -1;
  // On a read: the step's first write may cover exactly these bytes. No other overlap within a step is allowed.
  bool may_overwrite = false;
  Variable extent = no_variable;
};

// The part of a buffer that a ByteRange covers.
struct Extent {
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::size_t first_element = 0;

  friend bool operator==(const Extent&, const Extent&) = default;
};

// The host has only a compute queue, which is the calling thread.
enum class QueueRole { compute, upload, download };

struct QueueId {
  DeviceId device;
  QueueRole role = QueueRole::compute;
  int lane = 0;  // Below Target::compute_queues for that role, and 0 for the others.

  friend auto operator<=>(const QueueId&, const QueueId&) = default;
};

// The calling thread issues the steps in list order, and itself performs those on the host's queue. So a step starts
// after the earlier steps of its own queue and of the host's, and after the records that those steps waited for.
struct Step {
  enum class Kind {
    launch,  // Plan::kernels[index]. All its regions are on its queue's device.
    copy,    // Plan::transfers[index], from reads[0] to writes[0]. One end is on its queue's device, which is never the
             // host, and an end on the host is in the arena or is a streamed weight.
    record,  // Event `index`. Each is recorded once, and before any wait for it is issued.
    wait,
  };

  Kind kind = Kind::launch;
  int queue = 0;  // Into Plan::queues.
  int index = 0;
  std::vector<ByteRange> reads = {};
  std::vector<ByteRange> writes = {};  // Of a launch: one for each output that is present.
  ByteRange workspace = {};
  std::int64_t runs = 1;  // In a plan that joins stages, how often a loop repeats it.
};

// A value that a kernel writes.
struct Result {
  std::string name;  // Empty for a value that is not in the file.
  TensorType type;
  Strides strides;
};

struct PlannedKernel {
  std::string name;
  std::vector<int> nodes;  // Into Graph::nodes: those that it computes, in order. None for a reorder.
  std::vector<std::optional<Result>> results;  // One for each output, present or not.
  std::optional<Error::Fields> fault;
  Kernel kernel;
  double operations = 0;
  double slowdown = 1;
  std::string ops = "Reorder";  // The operators of its calls, as in "Conv+Relu".
  std::string engine = {};
  Variable choice = no_variable;
  double share_of_experts =
      1;             // How much a run can touch of all that it reads after its rows and their experts' indices.
  int launches = 1;  // As in KernelChoice.
  bool shares_workspace = false;  // Likewise.
  std::size_t skipped_bytes = 0;  // Within the ranges that it reads, but between the elements of strided operands.
};

struct Transfer {
  std::string value;
  bool of_input = false;   // It carries one of the caller's inputs.
  bool to_output = false;  // It only serves to return an output.
  bool of_weight = false;  // It brings a streamed weight into the arena.
};

// Equal for sources that give the same bytes in one form.
using SourceKey = std::tuple<const std::byte*, DType, Shape>;

// A constant as a device holds it.
struct Weight {
  std::string name = {};
  DeviceId device = {};
  std::vector<Tensor> sources;
  Packed packing;         // Without `fill`, the one source as it is.
  bool streamed = false;  // It waits in host memory that is page-locked for `device`, and only copies read it.
  Variable variable = no_variable;

  DeviceId home() const { return streamed ? host_device : device; }

  std::vector<SourceKey> source_keys() const {
    std::vector<SourceKey> keys;
    for (const Tensor& source : sources) {
      keys.emplace_back(source.data(), source.dtype(), packing.ignores_shapes ? Shape{source.count()} : source.shape());
    }
    return keys;
  }
};

struct Arena {
  DeviceId device;
  std::size_t bytes = 0;
  std::size_t lower_bound_bytes = 0;
};

// The type and device of an input or output of a stage. Its memory is dense and row-major, and is given in each run.
struct Binding {
  TensorType type;
  DeviceId device;
  Tensor elements = {};  // Set for an input that decides shapes: the plan holds only for these.
  bool absent = false;   // It lies in a branch that is not taken. Its type has no elements.
  // Its memory is a State's, with StateTensor::axis outermost. The kernels of an accelerator use it where it lies.
  bool is_state = false;
  int updates = -1;  // For such an output: the input whose memory it takes. The elements that it does not write stay.
};

// Consecutive launches of one accelerator queue that touch no binding but a state, so that a Session may capture them.
struct Segment {
  std::size_t first_step = 0;
  std::size_t step_count = 0;
};

inline Binding absent_binding(DeviceId device) { return {.type = {.shape = {0}}, .device = device, .absent = true}; }

// The shapes that a run of one stage takes and gives, and the memory that it needs beside its weights.
struct PlanSizes {
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::vector<Arena> arenas;  // One per device, the host's first. That one is page-locked for the devices that copy.
  DeviceBytes carried_bytes = {};  // Of the inputs and outputs that the Session holds, not the caller.
  std::size_t constant_bytes = 0;  // Of the constants that were made on the host for these shapes.
  std::size_t output_bytes = 0;    // Of the caller's outputs that Tandem allocates, on the host.
};

// A plan's memory layout without its sizes. Each arena has cuts, in order, and each buffer lies between two of them.
// Buffers that the cuts keep apart stay apart, wherever the cuts are moved.
struct RangeLayout {
  struct Slot {
    int first_cut = 0;
    int end_cut = 0;
    std::size_t offset = 0;  // In the plan, as are the bytes.
    std::size_t bytes = 0;
    Variable extent = no_variable;
    int first_step = 0;
    int end_step = 0;
  };

  struct Cuts {
    std::size_t count = 1;
    std::vector<int> contents = {};  // By their end cuts.
    double slack = 1;                // The plan's arena over its live bytes.
  };

  std::vector<Cuts> arenas = {};
  std::vector<Slot> slots = {};        // By ByteRange::content.
  std::vector<Variable> extents = {};  // Those of all regions, sorted.
};

struct SizeProgram;

// Everything about a run of one stage with concrete shapes. When the last step has been issued, the host has waited for
// all of them, and each output has been written once: whole, unless it updates an input.
struct Plan : PlanSizes {
  std::vector<QueueId> queues;  // The host's first.
  std::vector<Weight> weights;
  std::vector<PlannedKernel> kernels;
  std::vector<Transfer> transfers;
  std::vector<Step> steps;
  std::vector<Segment> segments;
  int event_count = 0;
  int stage_count = 1;                  // More only after append_stage.
  std::vector<std::string> notes = {};  // Each fall-back to a slower kernel, with its reason.
  // Set if it also serves other input shapes, each through a Resizing.
  std::shared_ptr<const SizeProgram> size_program = {};
  RangeLayout range_layout = {};

  // Each kernel that has a fault has a flag, a uint32 that follows the host's arena.
  std::size_t fault_count() const {
    return std::ranges::count_if(kernels, [](const PlannedKernel& kernel) { return kernel.fault.has_value(); });
  }

  bool is_state(const ByteRange& region) const {
    if (region.space != Space::input && region.space != Space::output) return false;
    return (region.space == Space::input ? inputs : outputs)[region.index].is_state;
  }

  DeviceId device_of(const ByteRange& region) const {
    const auto index = static_cast<std::size_t>(region.index);
    if (region.space == Space::arena) return arenas[index].device;
    if (region.space == Space::weight) return weights[index].home();
    return (region.space == Space::input ? inputs : outputs)[index].device;
  }
};

// What differs from a plan when it runs with other input shapes. Its steps, queues and events stay as they are.
struct Resizing : PlanSizes {
  const RangeLayout* layout = nullptr;
  std::vector<std::vector<std::size_t>> cuts;                // For each arena, their offsets.
  std::vector<Extent> extents;                               // By ByteRange::extent.
  std::vector<std::shared_ptr<const KernelChoice>> kernels;  // For each of the plan's, or null to use that.
  std::map<int, Weight> weights;                             // Those that take the place of the plan's.

  ByteRange resized(ByteRange region) const {
    if (region.bytes == 0) return region;
    const RangeLayout::Slot* slot = region.space == Space::arena ? &layout->slots[region.content] : nullptr;
    if (region.extent != no_variable) {
      region.offset = extents[region.extent].offset;
      region.bytes = extents[region.extent].bytes;
      region.first_element = extents[region.extent].first_element;
    } else if (slot != nullptr) {
      region.offset -= slot->offset;
    }
    if (slot != nullptr) region.offset += cuts[region.index][slot->first_cut];
    return region;
  }
};

}  // namespace tandem
