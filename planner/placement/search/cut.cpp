#include "planner/placement/search/cut.h"

#include <algorithm>

#include "planner/placement/search/flow_network.h"

namespace tandem::search {
namespace {

struct Offer {
  Assignment assignment;
  double ms;
};

class MinimumCuts {
 public:
  MinimumCuts(const Problem& problem, double ms_per_byte)
      : problem_(problem), ms_per_byte_(ms_per_byte), sharers_(problem.devices.size()) {
    for (int device = 0; device < problem.device_count(); ++device) {
      sharers_[device].resize(problem.weight_bytes.size());
      for (const std::vector<NodeCost>& node : problem.nodes) {
        for (const int weight : node[device].weights) ++sharers_[device][weight];
      }
    }
  }

  // Deals the nodes of two devices out between them anew. The source's side is `first`.
  void redeal(Assignments& assignments, int first, int second, std::int64_t& work) const {
    FlowNetwork network;
    std::vector<int> vertices(assignments.size(), elsewhere);
    for (int node = 0; node < problem_.node_count(); ++node) {
      if (assignments[node].device != first && assignments[node].device != second) continue;
      vertices[node] = network.add_vertex();
      const double on_first = offer(node, first).ms;
      const double on_second = offer(node, second).ms;
      network.add_arc(vertices[node], FlowNetwork::sink, on_first - on_second);
      network.add_arc(FlowNetwork::source, vertices[node], on_second - on_first);
    }
    for (const Flow& flow : problem_.flows) add_copies(network, flow, assignments, vertices, first, second);
    const auto on_second = network.sink_side(work);
    for (int node = 0; on_second && node < problem_.node_count(); ++node) {
      if (vertices[node] != elsewhere)
        assignments[node] = offer(node, (*on_second)[vertices[node]] ? second : first).assignment;
    }
  }

 private:
  static constexpr int elsewhere = -1;

  // The cheaper of keeping the node's weights on the device and streaming them.
  Offer offer(int node, int device) const {
    const NodeCost& work = problem_.nodes[node][device];
    const std::size_t budget = problem_.devices[device].budget;
    if (budget == unlimited) return {{device}, work.ms};
    const auto ms_for_overflow = [&](bool streams) {
      const std::size_t bytes = problem_.passing_bytes(node, device, streams);
      return bytes > budget ? ms_per_byte_ * static_cast<double>(bytes) : 0;
    };
    double resident = work.ms + ms_for_overflow(false);
    for (const int weight : work.weights) {
      resident += ms_per_byte_ * static_cast<double>(problem_.weight_bytes[weight]) / sharers_[device][weight];
    }
    const double streamed = work.ms + problem_.stream_ms(node, device) + ms_for_overflow(true);
    if (problem_.devices[device].may_stream && work.may_stream && streamed < resident)
      return {{device, true}, streamed};
    return {{device}, resident};
  }

  // One vertex stands for "some reader is on `second`" and one for "none is on `first`", so a copy is paid only once.
  void add_copies(FlowNetwork& network, const Flow& flow, const Assignments& assignments,
                  const std::vector<int>& vertices, int first, int second) const {
    const int some_on_second = network.add_vertex();
    const int none_on_first = network.add_vertex();
    const int writer = vertices[flow.writer];
    std::vector<bool> is_served(problem_.devices.size());
    for (const int reader : flow.readers) {
      const int device = assignments[reader].device;
      if (vertices[reader] != elsewhere) {
        network.add_arc(some_on_second, vertices[reader], forbidden);
        network.add_arc(vertices[reader], none_on_first, forbidden);
      } else if (writer != elsewhere && !is_served[device]) {
        is_served[device] = true;
        network.add_arc(writer, FlowNetwork::sink, problem_.copy_ms(flow, first, device));
        network.add_arc(FlowNetwork::source, writer, problem_.copy_ms(flow, second, device));
      }
    }
    if (writer != elsewhere) {
      network.add_arc(writer, some_on_second, problem_.copy_ms(flow, first, second));
      network.add_arc(none_on_first, writer, problem_.copy_ms(flow, second, first));
    } else {
      network.add_arc(FlowNetwork::source, some_on_second,
                      problem_.copy_ms(flow, assignments[flow.writer].device, second));
      network.add_arc(none_on_first, FlowNetwork::sink, problem_.copy_ms(flow, assignments[flow.writer].device, first));
    }
  }

  const Problem& problem_;
  double ms_per_byte_;
  std::vector<std::vector<int>> sharers_;  // For each device and weight, the nodes that could read it there.
};

}  // namespace

Assignments cut(const Problem& problem, Assignments assignments, double ms_per_byte, std::int64_t& work) {
  const MinimumCuts cutter(problem, ms_per_byte);
  const int most_rounds = problem.device_count() > 2 ? 4 : 1;
  for (int round = 0; round < most_rounds; ++round) {
    const Assignments before = assignments;
    for (int second = 1; second < problem.device_count(); ++second) {
      for (int first = 0; first < second && work > 0; ++first) cutter.redeal(assignments, first, second, work);
    }
    if (assignments == before) break;
  }
  return assignments;
}

}  // namespace tandem::search
