#include "planner/placement/search/flow_network.h"

#include <algorithm>
#include <cmath>

namespace tandem::search {
namespace {

// Dinic's maximum flow, in integers so that it is exact.
class Residual {
 public:
  Residual(int vertex_count, const std::vector<FlowNetwork::Arc>& arcs, std::int64_t& work)
      : first_(vertex_count, none), work_(work) {
    constexpr std::int64_t finite_total = std::int64_t{1} << 58;
    double total = 0;
    for (const FlowNetwork::Arc& arc : arcs) total += std::isinf(arc.cost) ? 0 : arc.cost;
    for (const auto& [from, to, cost] : arcs) {
      add(from, to, std::isinf(cost) ? 4 * finite_total : std::llround(cost / total * finite_total));
      add(to, from, 0);
    }
  }

  std::optional<std::vector<bool>> sink_side() {
    while (measure_distances()) {
      if (work_ < 0) return std::nullopt;
      fill_shortest_paths();
    }
    std::vector<bool> side;
    for (const int distance : distance_) side.push_back(distance != none);
    return side;
  }

 private:
  static constexpr int none = -1;

  // An edge and its reverse differ in the lowest bit of their index.
  struct Edge {
    int to;
    int next;
    std::int64_t room;
  };

  void add(int from, int to, std::int64_t room) {
    edges_.push_back({to, first_[from], room});
    first_[from] = static_cast<int>(edges_.size()) - 1;
  }

  // To the sink. Says whether the source has a way there.
  bool measure_distances() {
    distance_.assign(first_.size(), none);
    distance_[FlowNetwork::sink] = 0;
    std::vector<int> queue{FlowNetwork::sink};
    for (std::size_t head = 0; head < queue.size() && distance_[FlowNetwork::source] == none; ++head) {
      for (int edge = first_[queue[head]]; edge != none; edge = edges_[edge].next, --work_) {
        const int neighbour = edges_[edge].to;
        if (edges_[edge ^ 1].room == 0 || distance_[neighbour] != none) continue;
        distance_[neighbour] = distance_[queue[head]] + 1;
        queue.push_back(neighbour);
      }
    }
    work_ -= std::ssize(first_) / 8;
    return distance_[FlowNetwork::source] != none;
  }

  void fill_shortest_paths() {
    std::vector<int> untried = first_;
    std::vector<int> path;
    for (; work_ >= 0; --work_) {
      const int vertex = path.empty() ? FlowNetwork::source : edges_[path.back()].to;
      int& edge = untried[vertex];
      if (vertex == FlowNetwork::sink) {
        fill(path);
      } else if (edge == none) {
        if (path.empty()) return;
        distance_[vertex] = none;
        path.pop_back();
      } else if (edges_[edge].room > 0 && distance_[edges_[edge].to] == distance_[vertex] - 1) {
        path.push_back(edge);
      } else {
        edge = edges_[edge].next;
      }
    }
  }

  // Leaves the part of the path that still has room.
  void fill(std::vector<int>& path) {
    const auto narrowest = std::ranges::min_element(path, {}, [&](int edge) { return edges_[edge].room; });
    const std::int64_t amount = edges_[*narrowest].room;
    for (const int edge : path) {
      edges_[edge].room -= amount;
      edges_[edge ^ 1].room += amount;
    }
    work_ -= std::ssize(path);
    path.erase(narrowest, path.end());
  }

  std::vector<Edge> edges_;
  std::vector<int> first_;
  std::vector<int> distance_;
  std::int64_t& work_;
};

}  // namespace

void FlowNetwork::add_arc(int from, int to, double cost) {
  if (cost > 0 && from != to && from != sink && to != source) arcs_.push_back({from, to, cost});
}

std::optional<std::vector<bool>> FlowNetwork::sink_side(std::int64_t& work) const {
  work -= 4 * std::ssize(arcs_);
  return Residual(vertex_count_, arcs_, work).sink_side();
}

}  // namespace tandem::search
