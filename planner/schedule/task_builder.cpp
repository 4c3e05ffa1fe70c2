#include "planner/schedule/task_builder.h"

#include "base/text.h"
#include "graph/ops/nn/cache.h"
#include "planner/rewrite/join_products.h"

namespace tandem {
namespace {

constexpr int no_task = -1;

QueueId copy_queue(DeviceId from, DeviceId to) {
  if (from == to) return {to, QueueRole::compute};
  return to.is_host() ? QueueId{from, QueueRole::download} : QueueId{to, QueueRole::upload};
}

std::size_t skipped_bytes(const TensorType& type, const Layout& layout, const Use& use) {
  std::size_t touched = size_of(type.dtype);
  for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
    touched *= layout.strides[axis] == 0 ? 1 : static_cast<std::size_t>(type.shape[axis]);
  return use.bytes - std::min(use.bytes, touched);
}

}  // namespace

TaskBuilder::TaskBuilder(const TypedGraph& graph, const Targets& targets, Plan& plan)
    : graph_(graph),
      targets_(targets),
      plan_(plan),
      tracer_(graph.tracer.get()),
      instances_(graph.values.size()),
      is_input_(graph.values.size()) {
  for (const StatePort& port : graph.states) {
    if (port.input >= 0) input_ports_[port.input] = &port;
    if (port.output >= 0) output_ports_[port.output] = &port;
  }
  for (int index = 0; index < static_cast<int>(graph.inputs.size()); ++index) bind_input(index);
}

Instance TaskBuilder::bring(ValueId value, DeviceId device, std::optional<std::int64_t> storage_id) {
  const Shape& shape = type_of(value).shape;
  if (graph_.values[value].operand.constant) return store_constant(value, device);
  if (const Instance* present = find_on(value, device)) return *present;

  DeviceId source = device_of(instances_[value].front());
  if (!source.is_host() && !device.is_host() && !targets_(device).copies_directly_from(source)) source = host_device;
  return transfer(value, dense_like(shape, bring(value, source).layout.strides), source, device, storage_id);
}

Instance TaskBuilder::transfer(ValueId value, const Strides& dense, DeviceId source, DeviceId device,
                               std::optional<std::int64_t> storage_id) {
  // A copy moves one range of bytes, and asking for any alignment keeps that out of the caller's memory.
  const std::size_t alignment = std::max<std::size_t>(2, size_of(type_of(value).dtype));
  const Instance from = provide({value, dense, alignment}, source);
  add_instance(value, copy(value, from, add_arena_buffer(value, device, storage_id)));
  return instances_[value].back();
}

Instance TaskBuilder::provide(const Read& read, DeviceId device) {
  if (graph_.values[read.value].operand.constant) return store_constant(read.value, device);
  const Instance present = bring(read.value, device);
  std::vector<Instance>& instances = instances_[read.value];
  auto found =
      std::ranges::find_if(instances, [&](auto& it) { return device_of(it) == device && satisfies(it, read); });
  if (found == instances.end()) {
    instances.push_back(reorder(read.value, present, read.strides, add_arena_buffer(read.value, device)));
    found = instances.end() - 1;
  }
  tasks_.buffers[found->buffer].stays_in_arena |= read.alignment > 1;
  return *found;
}

void TaskBuilder::launch(KernelChoice choice, const ChoiceVariables& variables, DeviceId device, const Call& last,
                         PlannedKernel kernel) {
  const std::vector<Operand>& outputs = last.outputs;
  Task task;
  for (std::size_t index = 0; index < choice.operands.size(); ++index) {
    const Read* read = std::get_if<Read>(&choice.operands[index]);
    if (read == nullptr || graph_.values[read->value].operand.constant) {
      const Packed packing = read == nullptr ? std::get<Packed>(std::move(choice.operands[index]))
                                             : packing_of(type_of(read->value), *read, device);
      task.reads.push_back(whole(store_weight(packing, device, variables.operands[index])));
      continue;
    }
    const Instance instance = provide(*read, device);
    Use& use = task.reads.emplace_back(use_of(read->value, instance));
    kernel.skipped_bytes += skipped_bytes(type_of(read->value), instance.layout, use);
    use.may_overwrite = read->may_overwrite && outputs.front() && use.bytes == outputs.front().type.bytes() &&
                        is_whole(read->value, instance, read->strides);
    if (use.may_overwrite) tracer_.assume_equal(use.extent, buffer_for(outputs.front().value, device).extent);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    kernel.results.emplace_back();
    if (!outputs[i]) continue;
    const TypedValue& value = graph_.values[outputs[i].value];
    const int buffer = i < ops::updated_states(last) ? add_updated_state(task.reads[i])
                                                     : add_arena_buffer(outputs[i].value, device, value.storage_id);
    add_instance(outputs[i].value, {buffer, {choice.outputs.at(i)}});
    task.writes.push_back(whole(buffer));
    kernel.results.back() = {value.in_file ? value.name : "", outputs[i].type, choice.outputs[i]};
  }
  add_launch(std::move(choice), variables, device, std::move(task), std::move(kernel));
}

TaskGraph TaskBuilder::finish() && {
  // All copies come first, because their ends cannot be the caller's memory.
  returning_outputs_ = true;
  for (int index = 0; index < static_cast<int>(graph_.outputs.size()); ++index) bring_output(index);
  for (int index = 0; index < static_cast<int>(graph_.outputs.size()); ++index) bind_output(index);
  share_workspaces();
  return std::move(tasks_);
}

void TaskBuilder::share_workspaces() {
  std::size_t bytes = 0;
  std::set<Variable> extents;
  for (const Buffer& buffer : tasks_.buffers) {
    if (!buffer.is_shared_workspace) continue;
    bytes = std::max(bytes, buffer.bytes);
    extents.insert(buffer.extent);
  }
  if (bytes == 0) return;
  const Variable extent = tracer_.largest({extents.begin(), extents.end()}, bytes);
  for (Task& task : tasks_.tasks) {
    if (!task.workspace) continue;
    Buffer& buffer = tasks_.buffers[task.workspace->buffer];
    if (!buffer.is_shared_workspace) continue;
    buffer.bytes = bytes;
    buffer.extent = extent;
    task.workspace = whole(task.workspace->buffer);
  }
}

const Instance* TaskBuilder::find_on(ValueId value, DeviceId device) const {
  const auto found = std::ranges::find(instances_[value], device, [&](const Instance& it) { return device_of(it); });
  return found == instances_[value].end() ? nullptr : &*found;
}

bool TaskBuilder::satisfies(const Instance& instance, const Read& read) const {
  const TensorType& type = type_of(read.value);
  if (!same_layout(type.shape, instance.layout.strides, read.strides)) return false;
  if (read.alignment <= 1) return true;
  const std::size_t offset = static_cast<std::size_t>(instance.layout.offset) * size_of(type.dtype);
  // An accelerator's state is as good as its arena. The host's is not page-locked.
  const Buffer& buffer = tasks_.buffers[instance.buffer];
  return (buffer.space == Space::arena || (buffer.is_state && !buffer.device.is_host())) &&
         offset % read.alignment == 0;
}

bool TaskBuilder::is_whole(ValueId value, const Instance& instance, const Strides& strides) const {
  const TensorType& type = type_of(value);
  const Buffer& buffer = tasks_.buffers[instance.buffer];
  return buffer.space == Space::arena && buffer.bytes == type.bytes() && is_dense(type.shape, strides) &&
         same_layout(type.shape, instance.layout.strides, strides);
}

Use TaskBuilder::use_of(ValueId value, const Instance& instance) const {
  const Operand& operand = graph_.values[value].operand;
  const auto [offset, bytes, first] = extent_of(operand.shape(), size_of(operand.dtype()), instance.layout);
  return {instance.buffer, offset, bytes, first, false, tracer_.extent(operand, instance.layout)};
}

Use TaskBuilder::whole(int buffer) const {
  return {.buffer = buffer, .bytes = tasks_.buffers[buffer].bytes, .extent = tasks_.buffers[buffer].extent};
}

Buffer TaskBuilder::buffer_for(ValueId value, DeviceId device) const {
  const Operand& operand = graph_.values[value].operand;
  return {
      .device = device, .bytes = operand.type.bytes(), .extent = tracer_.extent(operand, {row_major(operand.shape())})};
}

int TaskBuilder::add_buffer(const Buffer& buffer) {
  tasks_.buffers.push_back(buffer);
  writers_.push_back(no_task);
  return static_cast<int>(tasks_.buffers.size()) - 1;
}

int TaskBuilder::add_arena_buffer(ValueId value, DeviceId device, std::optional<std::int64_t> storage_id) {
  Buffer buffer = buffer_for(value, device);
  buffer.storage_id = storage_id;
  return add_buffer(buffer);
}

Buffer TaskBuilder::output_buffer(int index) const {
  Buffer buffer = buffer_for(graph_.outputs[index], plan_.outputs[index].device);
  buffer.space = Space::output;
  buffer.index = index;
  buffer.is_state = output_ports_.contains(index);
  return buffer;
}

int TaskBuilder::add_updated_state(const Use& past) {
  const StatePort& port = *input_ports_.at(tasks_.buffers[past.buffer].index);
  plan_.outputs[port.output].updates = port.input;
  return add_buffer(output_buffer(port.output));
}

int TaskBuilder::store_weight(const Packed& packing, DeviceId device, const WeightVariables& variables) {
  Weight weight{graph_.values[packing.sources.at(0)].name, device, {}, from_parts(packing, graph_)};
  weight.variable = variables.weight;
  for (const ValueId source : weight.packing.sources) weight.sources.push_back(graph_.values[source].operand.constant);
  const auto [entry, is_new] =
      weights_.try_emplace({weight.source_keys(), weight.packing.form, device, variables.weight});
  if (!is_new) return entry->second;
  entry->second = add_buffer({.device = device,
                              .bytes = packing.bytes,
                              .space = Space::weight,
                              .index = static_cast<int>(plan_.weights.size()),
                              .extent = variables.extent});
  plan_.weights.push_back(std::move(weight));
  return entry->second;
}

Instance TaskBuilder::store_constant(ValueId value, DeviceId device) {
  const Operand& constant = graph_.values[value].operand;
  const Read read{value, row_major(constant.shape())};
  return {store_weight(packing_of(constant.type, read, device), device, tracer_.constant(constant, device)),
          {read.strides}};
}

void TaskBuilder::add_task(Task task) {
  for (const Use& read : task.reads) {
    if (writers_[read.buffer] != no_task) task.after.push_back(writers_[read.buffer]);
  }
  for (const Use& write : task.writes) writers_[write.buffer] = static_cast<int>(tasks_.tasks.size());
  tasks_.tasks.push_back(std::move(task));
}

void TaskBuilder::add_launch(KernelChoice choice, const ChoiceVariables& variables, DeviceId device, Task task,
                             PlannedKernel kernel) {
  task.queue = {device, QueueRole::compute};
  task.index = static_cast<int>(plan_.kernels.size());
  // A device would otherwise dequantise all its weights while it waits for its first input.
  const auto is_weight = [&](const Use& read) { return tasks_.buffers[read.buffer].space == Space::weight; };
  const auto [latest, is_first] = latest_launches_.try_emplace(device);
  if (!is_first && kernel.ops.find("Dequantize") != std::string::npos && std::ranges::all_of(task.reads, is_weight))
    task.after.push_back(latest->second);
  latest->second = static_cast<int>(tasks_.tasks.size());
  if (choice.workspace_bytes > 0) {
    task.workspace = whole(add_buffer({.device = device,
                                       .bytes = choice.workspace_bytes,
                                       .extent = variables.workspace,
                                       .is_shared_workspace = choice.shares_workspace}));
  }
  kernel.choice = variables.choice;
  kernel.name = std::move(choice.name);
  kernel.engine = std::move(choice.engine);
  kernel.slowdown = choice.slowdown;
  kernel.launches = choice.launches;
  kernel.shares_workspace = choice.shares_workspace;
  kernel.fault = std::move(choice.fault);
  kernel.kernel = std::move(choice.kernel);
  plan_.kernels.push_back(std::move(kernel));
  add_task(std::move(task));
}

Instance TaskBuilder::reorder(ValueId value, const Instance& from, const Strides& strides, int buffer) {
  const DeviceId device = device_of(from);
  const TensorType& type = type_of(value);
  const Group group{{.op = find_operator("Reorder"),
                     .attrs = {{"strides", strides}},
                     .inputs = {{.value = value, .type = type, .layout = from.layout}},
                     .outputs = {{.value = static_cast<ValueId>(graph_.values.size()), .type = type}}}};
  Support support = targets_(device).choose(group);
  const ChoiceVariables variables = tracer_.choice(group, targets_(device), support);
  if (const auto* refusal = std::get_if<Refusal>(&support)) {
    throw Error({.code = ErrorCode::unsupported,
                 .cause = concat(device, " cannot reorder ", quote(graph_.values[value].name), ": ", refusal->reason),
                 .mend = "use a tensor of lower rank"});
  }
  Use use = use_of(value, from);
  // This tells a run that it may skip the step, if the caller's tensor is fit to take the place of the other end.
  use.may_overwrite =
      same_layout(type.shape, from.layout.strides, strides) &&
      (tasks_.buffers[from.buffer].space == Space::input) != (tasks_.buffers[buffer].space == Space::output);
  PlannedKernel kernel{.results = {Result{"", type, strides}}};
  kernel.skipped_bytes = skipped_bytes(type, from.layout, use);
  add_launch(std::get<KernelChoice>(std::move(support)), variables, device, {.reads = {use}, .writes = {whole(buffer)}},
             std::move(kernel));
  return {buffer, {strides}};
}

Instance TaskBuilder::copy(ValueId value, const Instance& from, int buffer) {
  tasks_.buffers[buffer].stays_in_arena = true;
  add_task({.kind = Step::Kind::copy,
            .queue = copy_queue(device_of(from), tasks_.buffers[buffer].device),
            .index = static_cast<int>(plan_.transfers.size()),
            .reads = {use_of(value, from)},
            .writes = {whole(buffer)}});
  plan_.transfers.push_back({graph_.values[value].name, is_input_[value], returning_outputs_});
  return {buffer, {from.layout.strides}};
}

// An accelerator's kernels get a copy, which is aligned and never moves. A run skips that wherever it can.
void TaskBuilder::bind_input(int index) {
  const ValueId value = graph_.inputs[index];
  Binding& input = plan_.inputs[index];
  input.is_state = input_ports_.contains(index);
  if (input.type.count() == 0 || input.elements) return;
  is_input_[value] = !input.is_state;
  Buffer binding = buffer_for(value, input.device);
  binding.space = Space::input;
  binding.index = index;
  binding.is_state = input.is_state;
  const Instance given{add_buffer(binding),
                       {outermost(input.type.shape, input.is_state ? input_ports_.at(index)->tensor.axis : 0)}};
  const bool stays = input.device.is_host() || input.is_state;
  add_instance(value, stays ? given : copy(value, given, add_arena_buffer(value, input.device)));
}

void TaskBuilder::bring_output(int index) {
  const ValueId value = graph_.outputs[index];
  const Binding& output = plan_.outputs[index];
  if (output.type.count() == 0) return;
  const bool is_download = output.device.is_host() && !instances_[value].empty() && !find_on(value, host_device);
  if (is_download && !output_ports_.contains(index)) {
    // An accelerator changes a layout faster than the host does.
    transfer(value, row_major(output.type.shape), device_of(instances_[value].front()), host_device);
  } else {
    bring(value, output.device);
  }
}

void TaskBuilder::bind_output(int index) {
  const ValueId value = graph_.outputs[index];
  Binding& output = plan_.outputs[index];
  const StatePort* const port = output_ports_.contains(index) ? output_ports_.at(index) : nullptr;
  output.is_state = port != nullptr;
  if (output.type.count() == 0) return;
  if (port != nullptr && port->input >= 0 && graph_.inputs[port->input] == value) output.updates = port->input;
  if (output.updates >= 0) return;
  const Strides strides = outermost(output.type.shape, port != nullptr ? port->tensor.axis : 0);
  const Buffer binding = output_buffer(index);
  if (!output.device.is_host() && port == nullptr) {
    const Instance ready = provide({value, strides}, output.device);
    copy(value, ready, add_buffer(binding));
    return;
  }
  const Instance present = bring(value, output.device);
  Buffer& buffer = tasks_.buffers[present.buffer];
  if (is_whole(value, present, strides) && !buffer.storage_id && !buffer.stays_in_arena) {
    buffer = binding;
  } else {
    reorder(value, present, strides, add_buffer(binding));
  }
}

}  // namespace tandem
