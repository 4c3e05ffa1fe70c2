#include "planner/placement/search/simulator.h"

#include <algorithm>
#include <utility>

namespace tandem::search {

double Simulator::latency_ms(const Tally& tally) {
  reset(tally);
  for (int turn = 0; turn < tally.problem().node_count(); ++turn) {
    const int node = next();
    run(tally, node);
    for (const int flow : tally.flows_from(node)) deliver(tally, flow, turn);
  }
  return std::ranges::max(queues_, {}, &Queues::compute).compute;
}

void Simulator::reset(const Tally& tally) {
  const Problem& problem = tally.problem();
  nodes_.assign(problem.nodes.size(), {.needed_by = problem.node_count()});
  queues_.assign(problem.devices.size(), {});
  arrivals_.resize(problem.devices.size());
  awaited_ = -1;
  for (int node = problem.node_count() - 1; node >= 0; --node) {
    Progress& progress = nodes_[node];
    if (tally.seating()[node].device != host) progress.needed_by = node;
    for (const int flow : tally.flows_into(node)) {
      int& needed_by = nodes_[problem.flows[flow].writer].needed_by;
      needed_by = std::min(needed_by, progress.needed_by);
      ++progress.unissued;
    }
    if (progress.unissued == 0) make_ready(tally, node);
  }
}

void Simulator::make_ready(const Tally& tally, int node) {
  if (tally.seating()[node].device != host) {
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

void Simulator::run(const Tally& tally, int node) {
  const auto [device, streams] = tally.seating()[node];
  Queues& queues = queues_[device];
  double start = std::max({nodes_[node].inputs_ready, queues.compute, queues_[host].compute});
  if (streams) {
    queues.upload = std::max(queues.upload, queues.room_to_stream) + tally.problem().stream_ms(node, device);
    start = std::max(start, queues.upload);
  }
  queues.compute = start + tally.problem().nodes[node][device].ms;
  if (streams) queues.room_to_stream = std::exchange(queues.last_streamer, queues.compute);
}

void Simulator::deliver(const Tally& tally, int index, int turn) {
  const Problem& problem = tally.problem();
  const Flow& flow = problem.flows[index];
  const int from = tally.seating()[flow.writer].device;
  arrivals_[from] = queues_[from].compute;
  for (int to = 0; to < problem.device_count(); ++to) {
    if (to == from || !tally.is_read_on(index, to)) continue;
    double& link = to == host ? queues_[from].download : queues_[to].upload;
    arrivals_[to] = link = std::max(link, arrivals_[from]) + problem.copy_ms(flow, from, to);
  }
  for (const int reader : flow.readers) {
    Progress& progress = nodes_[reader];
    progress.inputs_ready = std::max(progress.inputs_ready, arrivals_[tally.seating()[reader].device]);
    if (from != host) progress.blocker = turn;
    if (--progress.unissued == 0) make_ready(tally, reader);
  }
}

}  // namespace tandem::search
