// Helps lowering to build a TaskGraph, adding the copies and layout changes that each kernel's inputs need.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "planner/placement/placement.h"
#include "planner/rewrite/typed_graph.h"
#include "planner/schedule/task_tracer.h"
#include "planner/schedule/tasks.h"

namespace tandem {

// A value as it lies in one buffer.
struct Instance {
  int buffer = 0;
  Layout layout;
};

// Adds tasks, and keeps track of every form in which each value exists, so that none is made twice.
class TaskBuilder {
 public:
  TaskBuilder(const TypedGraph& graph, const Targets& targets, Plan& plan);

  // The first instance of a value is where it was made.
  void add_instance(ValueId value, Instance instance) { instances_[value].push_back(std::move(instance)); }

  // The value on a device in whatever layout, after a copy if need be; a new copy lands in `storage_id`.
  Instance bring(ValueId value, DeviceId device, std::optional<std::int64_t> storage_id = {});

  // The value on a device as a kernel asks for it, after a copy and a reorder if need be. A constant comes row-major.
  Instance provide(const Read& read, DeviceId device);

  // Computes the outputs of a group's `last` call, whose instances are added. `kernel` has its nodes and operations.
  void launch(KernelChoice choice, const ChoiceVariables& variables, DeviceId device, const Call& last,
              PlannedKernel kernel);

  const TaskTracer& tracer() const { return tracer_; }

  // Gets the outputs into the caller's memory.
  TaskGraph finish() &&;

 private:
  const TensorType& type_of(ValueId value) const { return graph_.values[value].operand.type; }
  DeviceId device_of(const Instance& instance) const { return tasks_.buffers[instance.buffer].device; }
  const Instance* find_on(ValueId value, DeviceId device) const;
  bool satisfies(const Instance& instance, const Read& read) const;
  bool is_whole(ValueId value, const Instance& instance, const Strides& strides) const;
  Use use_of(ValueId value, const Instance& instance) const;
  Use whole(int buffer) const;
  Buffer buffer_for(ValueId value, DeviceId device) const;
  Buffer output_buffer(int index) const;

  int add_buffer(const Buffer& buffer);
  int add_arena_buffer(ValueId value, DeviceId device, std::optional<std::int64_t> storage_id = {});
  int add_updated_state(const Use& past);
  int store_weight(const Packed& packing, DeviceId device, const WeightVariables& variables);
  Instance store_constant(ValueId value, DeviceId device);
  void add_task(Task task);
  void add_launch(KernelChoice choice, const ChoiceVariables& variables, DeviceId device, Task task,
                  PlannedKernel kernel);
  Instance reorder(ValueId value, const Instance& from, const Strides& strides, int buffer);
  Instance copy(ValueId value, const Instance& from, int buffer);
  Instance transfer(ValueId value, const Strides& dense, DeviceId source, DeviceId device,
                    std::optional<std::int64_t> storage_id = {});
  void share_workspaces();
  void bind_input(int index);
  void bring_output(int index);
  void bind_output(int index);

  const TypedGraph& graph_;
  const Targets& targets_;
  Plan& plan_;
  TaskTracer tracer_;
  TaskGraph tasks_;
  std::vector<std::vector<Instance>> instances_;  // For each value.
  std::vector<int> writers_;                      // For each buffer, its task, or none.
  std::map<DeviceId, int> latest_launches_;
  std::map<std::tuple<std::vector<SourceKey>, std::string, DeviceId, Variable>, int> weights_;
  std::map<int, const StatePort*> input_ports_;
  std::map<int, const StatePort*> output_ports_;
  std::vector<bool> is_input_;
  bool returning_outputs_ = false;
};

}  // namespace tandem
