// Finds the minimum cut of a flow network.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tandem::search {

class FlowNetwork {
 public:
  static constexpr int source = 0;
  static constexpr int sink = 1;

  int add_vertex() { return vertex_count_++; }

  // `cost` is paid if `from` is on the source's side and `to` on the sink's. It may be infinite.
  void add_arc(int from, int to, double cost);

  // For each vertex, whether it is on the sink's side of the cheapest cut; of equal cuts, the one with the fewest
  // there. Some cut must be finite. Gives up when `work`, which it lowers for each arc that it looks at, runs out.
  std::optional<std::vector<bool>> sink_side(std::int64_t& work) const;

  struct Arc {
    int from;
    int to;
    double cost;
  };

 private:
  int vertex_count_ = 2;
  std::vector<Arc> arcs_;
};

}  // namespace tandem::search
