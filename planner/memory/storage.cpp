#include "planner/memory/storage.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/text.h"

namespace tandem {
namespace {

constexpr std::string_view replan_mend = "give it another storage id, or use --storage replan";

bool only_renames(const Operator& op) {
  return op.view || op.name == "Identity" || op.name == "Dropout" || op.name == "Copy";
}

// Adds to the nodes' dependencies the waits that their storage ids imply.
class StorageOrder {
 public:
  StorageOrder(const Graph& graph, const Placement& placement)
      : graph_(graph), placement_(placement), waits_(graph.dependencies()), readers_(graph.values.size()) {
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      if (placement.nodes[index].folded) continue;
      for (const ValueId input : graph.nodes[index].inputs) {
        if (input != no_value) readers_[input].push_back(static_cast<int>(index));
      }
    }
    is_output_.resize(graph.values.size());
    for (const ValueId output : graph.outputs) is_output_[output] = true;
  }

  Dependencies find() && {
    for (int index = 0; index < static_cast<int>(graph_.nodes.size()); ++index) {
      if (placement_.nodes[index].folded) continue;
      for (const ValueId output : graph_.nodes[index].outputs) {
        if (output == no_value) continue;
        if (const auto id = graph_.values[output].storage_id) occupy(index, output, *id);
      }
    }
    return std::move(waits_);
  }

 private:
  // What a storage id holds: a value, and the views of it that share its id.
  struct Occupant {
    int writer;
    std::vector<ValueId> values;
  };

  void occupy(int writer, ValueId value, std::int64_t id) {
    const auto [entry, is_first] = occupants_.try_emplace(id, Occupant{writer, {value}});
    if (is_first) return;
    Occupant& occupant = entry->second;
    const Node& node = graph_.nodes[writer];
    const DeviceId here = placement_.nodes[writer].device;
    const DeviceId there = placement_.nodes[occupant.writer].device;
    if (here != there) {
      throw refusal(writer, id, concat("is on ", here, " here, but on ", there, " at node ", name_of(occupant.writer)));
    }
    if (only_renames(*node.op) && graph_.values[node.inputs.front()].storage_id == id) {
      occupant.values.push_back(value);
      return;
    }
    if (occupant.writer == writer) throw refusal(writer, id, "is given to two of its outputs");
    waits_[writer].push_back(occupant.writer);
    for (const ValueId earlier : occupant.values) wait_for_readers(writer, earlier, id);
    occupant = {writer, {value}};
  }

  void wait_for_readers(int writer, ValueId earlier, std::int64_t id) {
    const std::string name = quote(graph_.values[earlier].name);
    if (is_output_[earlier]) throw refusal(writer, id, concat("would overwrite ", name, ", an output of the graph"));
    for (const int reader : readers_[earlier]) {
      if (reader != writer) {
        waits_[writer].push_back(reader);
      } else if (!graph_.nodes[writer].op->elementwise) {
        throw refusal(writer, id, concat("forms a cycle: the node would overwrite ", name, " while it reads it"));
      }
    }
  }

  std::string name_of(int node) const { return quote(graph_.nodes[node].name); }

  Error refusal(int node, std::int64_t id, const std::string& problem) const {
    return Error({.where = graph_.locate(graph_.nodes[node]),
                  .cause = concat("storage id ", id, ' ', problem),
                  .mend = std::string(replan_mend)});
  }

  const Graph& graph_;
  const Placement& placement_;
  Dependencies waits_;
  std::vector<std::vector<int>> readers_;
  std::vector<bool> is_output_;
  std::map<std::int64_t, Occupant> occupants_;
};

// Data flows forwards only, so a cycle has a writer that waits for a later reader.
Error cycle_error(const Graph& graph, std::vector<int> cycle) {
  std::ranges::rotate(cycle, std::ranges::min_element(cycle));
  const Node& writer = graph.nodes[cycle.front()];
  std::vector<std::string> ids;
  for (const ValueId output : writer.outputs) {
    if (output == no_value) continue;
    if (const auto id = graph.values[output].storage_id) ids.push_back(concat(*id));
  }
  return Error({.where = graph.locate(writer),
                .cause = concat("storage id ", join(ids), " would overwrite a value that is still needed, a cycle: ",
                                graph.describe_cycle(cycle)),
                .mend = std::string(replan_mend)});
}

}  // namespace

bool has_storage_ids(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const Value& value) { return value.storage_id.has_value(); });
}

std::vector<int> order_by_storage(const Graph& graph, const Placement& placement) {
  if (!has_storage_ids(graph)) {
    std::vector<int> as_given(graph.nodes.size());
    std::iota(as_given.begin(), as_given.end(), 0);
    return as_given;
  }
  Order order = sort_by_dependencies(StorageOrder(graph, placement).find());
  if (!order.cycle.empty()) throw cycle_error(graph, order.cycle);
  return std::move(order.items);
}

void order_shared_storage(TaskGraph& graph) {
  if (std::ranges::none_of(graph.buffers, [](const Buffer& buffer) { return buffer.storage_id.has_value(); })) return;
  const std::vector<std::vector<int>> users = graph.users();
  std::map<std::int64_t, int> occupants;
  for (int writer = 0; writer < static_cast<int>(graph.tasks.size()); ++writer) {
    Task& task = graph.tasks[writer];
    for (const Use& write : task.writes) {
      std::optional<std::int64_t>& storage_id = graph.buffers[write.buffer].storage_id;
      if (!storage_id) continue;
      const auto [occupant, is_first] = occupants.try_emplace(*storage_id, write.buffer);
      if (is_first) continue;
      const std::vector<int>& earlier = users[occupant->second];
      const bool in_place = &write == task.writes.data() && task.may_overwrite(occupant->second);
      if (earlier.back() > writer || (earlier.back() == writer && !in_place)) {
        storage_id.reset();
        continue;
      }
      std::ranges::copy_if(earlier, std::back_inserter(task.after), [&](int user) { return user != writer; });
      occupant->second = write.buffer;
    }
  }
}

}  // namespace tandem
