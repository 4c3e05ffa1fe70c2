#include "planner/schedule/peak.h"

#include <map>

namespace tandem {
namespace {

// Proposes orders by two rules of thumb, and counts the bytes to see where they help.
class PeakLowerer {
 public:
  PeakLowerer(const TaskGraph& graph, const SwapGroups& swap_groups)
      : graph_(graph), swap_groups_(swap_groups), stores_(graph.buffers.size()), nodes_(graph.tasks.size()) {
    std::map<std::int64_t, int> storages;
    std::map<DeviceId, int> devices;
    const auto number = [&](DeviceId device) { return devices.try_emplace(device, devices.size()).first->second; };
    const auto touch = [&](int task, const Use& use) {
      const Buffer& buffer = graph.buffers[use.buffer];
      if (buffer.space != Space::arena) return;
      const int index =
          buffer.storage_id ? storages.try_emplace(*buffer.storage_id, use.buffer).first->second : use.buffer;
      Store& store = stores_[index];
      store.bytes = std::max(store.bytes, buffer.bytes);
      store.device = number(buffer.device);
      if (!store.users.empty() && store.users.back() == task) return;
      store.users.push_back(task);
      nodes_[task].stores.push_back(index);
    };
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      const Task& task = graph.tasks[index];
      nodes_[index].device = number(task.queue.device);
      task.for_each_use([&](const Use& use) { touch(index, use); });
      for (const Use& write : task.writes) nodes_[index].result_bytes += write.bytes;
      for (const int earlier : task.after) {
        if (swap_groups[earlier] != swap_groups[index]) continue;
        nodes_[index].leaders.push_back(earlier);
        nodes_[earlier].followers.push_back(index);
      }
    }
    device_count_ = devices.size();
  }

  // Takes from `proposal` each piece that holds the same tasks as that piece of `order`, and has a lower peak.
  void adopt_gains(std::vector<int>& order, const std::vector<int>& proposal) const {
    if (proposal == order) return;
    const std::vector<std::size_t> before = live_bytes(order);
    const std::vector<std::size_t> after = live_bytes(proposal);
    std::vector<int> position_of(order.size());
    for (int position = 0; position < std::ssize(order); ++position) position_of[order[position]] = position;
    for (int begin = 0, end = 0; begin < std::ssize(order); begin = end) {
      for (int reach = begin; end <= reach; ++end) reach = std::max(reach, position_of[proposal[end]]);
      const auto peak = [&](const auto& bytes) {
        return *std::max_element(bytes.begin() + begin, bytes.begin() + end);
      };
      if (peak(after) < peak(before))
        std::copy(proposal.begin() + begin, proposal.begin() + end, order.begin() + begin);
    }
  }

  // Each task comes only when another needs it. Of a task's leaders, the one that needs most beyond what it leaves goes
  // first, as in Sethi and Ullman's order for trees.
  std::vector<int> on_demand(const std::vector<int>& order) const {
    std::vector<std::vector<int>> pending = leaders_by_need(order);
    std::vector<int> proposal;
    std::vector<bool> is_met(order.size());
    std::vector<int> path;
    for (const int root : order) {
      if (nodes_[root].followers.empty()) path.push_back(root);
      while (!path.empty()) {
        std::vector<int>& leaders = pending[path.back()];
        if (leaders.empty()) {
          proposal.push_back(path.back());
          path.pop_back();
          continue;
        }
        if (!is_met[leaders.back()]) path.push_back(leaders.back());
        is_met[leaders.back()] = true;
        leaders.pop_back();
      }
    }
    return proposal;
  }

  // A task moves up to the moment when it is ready and would free at least as much as it leaves.
  std::vector<int> freeing_early(const std::vector<int>& order) const {
    std::vector<std::size_t> users_left = user_counts();
    std::vector<std::size_t> leaders_left(order.size());
    std::ranges::transform(nodes_, leaders_left.begin(), [](const Node& node) { return node.leaders.size(); });
    std::vector<std::size_t> freed(order.size());
    std::vector<bool> is_done(order.size());
    std::vector<int> proposal;
    std::vector<int> due;
    const auto consider = [&](int task) {
      if (leaders_left[task] == 0 && swap_groups_[task] == swap_groups_[proposal.back()] &&
          freed[task] >= nodes_[task].result_bytes) {
        due.push_back(task);
      }
    };
    for (const int next : order) {
      for (due.push_back(next); !due.empty();) {
        const int task = due.back();
        due.pop_back();
        if (is_done[task]) continue;
        is_done[task] = true;
        proposal.push_back(task);
        for (const int store : nodes_[task].stores) {
          if (--users_left[store] != 1) continue;
          const int last_user = *std::ranges::find_if(stores_[store].users, [&](int user) { return !is_done[user]; });
          freed[last_user] += stores_[store].bytes;
          consider(last_user);
        }
        for (const int follower : nodes_[task].followers) {
          --leaders_left[follower];
          consider(follower);
        }
      }
    }
    return proposal;
  }

 private:
  // An arena buffer, or all those of a storage id under the index of its first buffer.
  struct Store {
    std::size_t bytes = 0;
    int device = 0;
    std::vector<int> users;
  };
  struct Node {
    int device = 0;
    std::size_t result_bytes = 0;
    std::vector<int> stores;
    std::vector<int> leaders;  // These two are within its swap group.
    std::vector<int> followers;
  };

  std::vector<std::size_t> user_counts() const {
    std::vector<std::size_t> counts(stores_.size());
    std::ranges::transform(stores_, counts.begin(), [](const Store& store) { return store.users.size(); });
    return counts;
  }

  // For each task, its leaders with the one that should go first at the back.
  std::vector<std::vector<int>> leaders_by_need(const std::vector<int>& order) const {
    std::vector<std::vector<int>> sorted(order.size());
    std::vector<std::size_t> surplus(order.size());  // What a task and all before it need beyond its results.
    for (const int task : order) {
      std::vector<int>& leaders = sorted[task] = nodes_[task].leaders;
      std::ranges::sort(leaders, {}, [&](int leader) { return std::pair(surplus[leader], -leader); });
      leaders.erase(std::unique(leaders.begin(), leaders.end()), leaders.end());
      std::size_t held = 0;
      std::size_t need = 0;
      for (auto leader = leaders.rbegin(); leader != leaders.rend(); ++leader) {
        held += nodes_[*leader].result_bytes;
        need = std::max(need, held + surplus[*leader]);
      }
      const std::size_t results = nodes_[task].result_bytes;
      const std::optional<Use>& workspace = graph_.tasks[task].workspace;
      surplus[task] = std::max(need, held + results + (workspace ? workspace->bytes : 0)) - results;
    }
    return sorted;
  }

  // For each position, the bytes alive on that task's device while it runs.
  std::vector<std::size_t> live_bytes(const std::vector<int>& order) const {
    std::vector<std::size_t> users_left = user_counts();
    std::vector<std::size_t> live(device_count_);
    std::vector<std::size_t> bytes;
    for (const int task : order) {
      for (const int index : nodes_[task].stores) {
        const Store& store = stores_[index];
        if (users_left[index]-- == store.users.size()) live[store.device] += store.bytes;
      }
      bytes.push_back(live[nodes_[task].device] - saved_in_place(graph_.tasks[task], users_left));
      for (const int index : nodes_[task].stores) {
        if (users_left[index] == 0) live[stores_[index].device] -= stores_[index].bytes;
      }
    }
    return bytes;
  }

  std::size_t saved_in_place(const Task& task, const std::vector<std::size_t>& users_left) const {
    const auto is_own_store = [&](const Use& use) {
      const Buffer& buffer = graph_.buffers[use.buffer];
      return buffer.space == Space::arena && !buffer.storage_id && use.bytes == buffer.bytes;
    };
    const auto is_spent = [&](const Use& read) {
      return read.may_overwrite && is_own_store(read) && users_left[read.buffer] == 0 &&
             task.may_overwrite(read.buffer);
    };
    const bool in_place =
        !task.writes.empty() && is_own_store(task.writes[0]) && std::ranges::any_of(task.reads, is_spent);
    return in_place ? task.writes[0].bytes : 0;
  }

  const TaskGraph& graph_;
  const SwapGroups& swap_groups_;
  std::vector<Store> stores_;
  std::vector<Node> nodes_;
  std::size_t device_count_ = 0;
};

}  // namespace

std::vector<int> lower_peak(const TaskGraph& graph, std::vector<int> order, const SwapGroups& swap_groups) {
  const PeakLowerer lowerer(graph, swap_groups);
  lowerer.adopt_gains(order, lowerer.freeing_early(order));
  const std::vector<int> demanded = lowerer.on_demand(order);
  lowerer.adopt_gains(order, lowerer.freeing_early(demanded));
  lowerer.adopt_gains(order, demanded);
  return order;
}

}  // namespace tandem
