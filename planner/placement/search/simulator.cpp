#include "planner/placement/search/simulator.h"

#include <algorithm>
#include <utility>

namespace tandem::search {

double Simulator::latency_ms(const IncrementalCost& cost) {
  reset(cost);
  for (int position = 0; position < cost.problem().node_count(); ++position) {
    const int node = next();
    run(cost, node);
    for (const int flow : cost.flows_from(node)) deliver(cost, flow, position);
  }
  return std::ranges::max(queues_, {}, &Queues::compute).compute;
}

void Simulator::reset(const IncrementalCost& cost) {
  const Problem& problem = cost.problem();
  nodes_.assign(problem.nodes.size(), {.needed_by = problem.node_count()});
  queues_.assign(problem.devices.size(), {});
  arrivals_.resize(problem.devices.size());
  awaited_ = -1;
  for (int node = problem.node_count() - 1; node >= 0; --node) {
    Progress& progress = nodes_[node];
    if (cost.assignments()[node].device != host) progress.needed_by = node;
    for (const int flow : cost.flows_into(node)) {
      int& needed_by = nodes_[problem.flows[flow].writer].needed_by;
      needed_by = std::min(needed_by, progress.needed_by);
      ++progress.unissued;
    }
    if (progress.unissued == 0) make_ready(cost, node);
  }
}

void Simulator::make_ready(const IncrementalCost& cost, int node) {
  if (cost.assignments()[node].device != host) {
    for_devices_.emplace(node, node);
  } else if (nodes_[node].blocker > awaited_) {
    blocked_.emplace(nodes_[node].blocker, node);
  } else {
    for_host_.emplace(nodes_[node].needed_by, node);
  }
}

int Simulator::next() {
  const auto pop = [](Heap& heap) {
    const int node = heap.top().second;
    heap.pop();
    return node;
  };
  if (!for_devices_.empty()) return pop(for_devices_);
  if (for_host_.empty()) awaited_ = blocked_.top().first;
  while (!blocked_.empty() && blocked_.top().first <= awaited_) {
    const int node = pop(blocked_);
    for_host_.emplace(nodes_[node].needed_by, node);
  }
  return pop(for_host_);
}

void Simulator::run(const IncrementalCost& cost, int node) {
  const auto [device, streams] = cost.assignments()[node];
  Queues& queues = queues_[device];
  double start = std::max({nodes_[node].inputs_ready, queues.compute, queues_[host].compute});
  if (streams) {
    queues.upload = std::max(queues.upload, queues.room_to_stream) + cost.problem().stream_ms(node, device);
    start = std::max(start, queues.upload);
  }
  queues.compute = start + cost.problem().nodes[node][device].ms;
  if (streams) queues.room_to_stream = std::exchange(queues.last_streaming_end, queues.compute);
}

void Simulator::deliver(const IncrementalCost& cost, int index, int position) {
  const Problem& problem = cost.problem();
  const Flow& flow = problem.flows[index];
  const int from = cost.assignments()[flow.writer].device;
  arrivals_[from] = queues_[from].compute;
  for (int to = 0; to < problem.device_count(); ++to) {
    if (to == from || !cost.is_read_on(index, to)) continue;
    double& link = to == host ? queues_[from].download : queues_[to].upload;
    arrivals_[to] = link = std::max(link, arrivals_[from]) + problem.copy_ms(flow, from, to);
  }
  for (const int reader : flow.readers) {
    Progress& progress = nodes_[reader];
    progress.inputs_ready = std::max(progress.inputs_ready, arrivals_[cost.assignments()[reader].device]);
    if (from != host) progress.blocker = position;
    if (--progress.unissued == 0) make_ready(cost, reader);
  }
}

}  // namespace tandem::search
