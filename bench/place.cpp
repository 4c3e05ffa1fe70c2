// Places a cost graph of github.com/msr-fiddle/dnn-partitioning on one CPU and one GPU, for the least sum of times.
// Prints the ids of the GPU's nodes, one a line. bench/placing.py scores them.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "base/order.h"
#include "planner/placement/search/search.h"

namespace {

using nlohmann::json;
using namespace tandem;

constexpr int gpu = 1;
constexpr double ms_per_byte = 1e-9;  // The file gives a copy's time, which stands here as so many bytes.

struct CostGraph {
  search::Problem problem;
  std::vector<int> places;  // For each of the file's nodes, the problem's.
};

double amount(const json& item, const char* key) {
  const double number = item.at(key);
  if (number < 0 || number > 1e15) throw std::runtime_error(std::string(key) + " must be from 0 to 1e15");
  return number;
}

// Nodes of one colour class become one, which stands where the last of them does.
std::vector<int> merge_classes(const json& nodes, const std::vector<int>& order) {
  std::map<json, int> classes;
  std::vector<int> from_end(nodes.size());
  int count = 0;
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    const json colour = nodes[*index].value("colorClass", json());
    from_end[*index] = colour.is_null() ? count : classes.try_emplace(colour, count).first->second;
    count += from_end[*index] == count ? 1 : 0;
  }
  for (int& place : from_end) place = count - 1 - place;
  return from_end;
}

void add_nodes(const json& nodes, CostGraph& graph) {
  search::Problem& problem = graph.problem;
  const int count = nodes.empty() ? 0 : std::ranges::max(graph.places) + 1;
  for (int place = 0; place < count; ++place) problem.nodes.push_back({{.ms = 0}, {.ms = 0, .weights = {place}}});
  problem.weight_bytes.resize(count);
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const json& node = nodes[index];
    const int place = graph.places[index];
    problem.nodes[place][search::host].ms += amount(node, "cpuLatency");
    problem.nodes[place][gpu].ms += amount(node, "fpgaLatency");
    const json supported = node.value("supportedOnFpga", json(true));
    if (supported == false || supported == 0) problem.nodes[place][gpu].ms = search::forbidden;
    problem.weight_bytes[place] += std::llround(amount(node, "size"));
  }
}

CostGraph read_graph(const json& file, std::size_t budget) {
  const json& nodes = file.at("nodes");
  std::map<json, int> indices;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (!indices.emplace(nodes.at(index).at("id"), index).second) throw std::runtime_error("two nodes have one id");
  }
  const auto end_of = [&](const json& edge, const char* key) {
    if (!indices.contains(edge.at(key))) throw std::runtime_error("no node has the id " + edge.at(key).dump());
    return indices.at(edge.at(key));
  };
  Dependencies sources(nodes.size());
  for (const json& edge : file.at("edges")) sources[end_of(edge, "destId")].push_back(end_of(edge, "sourceId"));
  if (!sort_by_dependencies(sources).cycle.empty()) throw std::runtime_error("the edges form a cycle");

  CostGraph graph{.places = merge_classes(nodes, search::branch_by_branch(sources))};
  const std::vector<search::Link> links(2, {.ms_per_byte = ms_per_byte});
  graph.problem.devices = {{links}, {links, budget}};
  add_nodes(nodes, graph);
  std::map<int, search::Flow> flows;
  for (const json& edge : file.at("edges")) {
    const int source = end_of(edge, "sourceId");
    const int reader = graph.places[end_of(edge, "destId")];
    search::Flow& flow = flows[source];
    flow.writer = graph.places[source];
    flow.bytes = static_cast<std::size_t>(std::min(amount(edge, "cost") / ms_per_byte, 1e19));
    if (reader != flow.writer && std::ranges::count(flow.readers, reader) == 0) flow.readers.push_back(reader);
  }
  for (const auto& [source, flow] : flows) graph.problem.flows.push_back(flow);
  return graph;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view word = argc == 3 ? argv[2] : "";
  std::size_t budget = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), budget);
  if (error != std::errc() || end != word.data() + word.size()) {
    std::cerr << "usage: bench_place FILE BUDGET\n  BUDGET is the GPU's memory, as a whole number of bytes\n";
    return 2;
  }
  try {
    std::ifstream stream(argv[1]);
    if (!stream) throw std::runtime_error("it cannot be read");
    const json file = json::parse(stream);
    const CostGraph graph = read_graph(file, budget);
    const search::Assignments assignments = search::find_assignments(graph.problem);
    for (std::size_t index = 0; index < graph.places.size(); ++index) {
      if (assignments[graph.places[index]].device == gpu) std::cout << file["nodes"][index]["id"] << '\n';
    }
  } catch (const std::exception& failure) {
    std::cerr << argv[1] << ": " << failure.what() << '\n';
    return 1;
  }
}
