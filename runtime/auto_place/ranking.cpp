#include "runtime/auto_place/ranking.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "planner/memory/budget.h"
#include "planner/memory/packing/pack.h"
#include "planner/placement/search/search.h"
#include "runtime/auto_place/reasons.h"
#include "runtime/auto_place/trial.h"

namespace tandem::placing {
namespace {

constexpr int most_searches = 3;

// Only a real plan can tell whether a budget is kept.
bool takes_search_on_trust(const Subject& subject) {
  return subject.options.budgets.empty() && !is_cheap_to_try(subject.graph);
}

// The search works on sums of figures. The real planner and predictor have the last word on what it proposes.
class Judge {
 public:
  Judge(const Subject& subject, const Survey& survey, DeviceId fallback)
      : subject_(subject), survey_(survey), units_(form_units(subject, survey)), fallback_(fallback) {}

  Choices run() && {
    if (takes_search_on_trust(subject_)) {
      const search::Seating seating = search::exploit_overlap(units_.problem, search::find_seating(units_.problem));
      return subject_.in_file_order(explain_seating(subject_, survey_, units_, seating, fallback_));
    }
    for (int device = 0; device < units_.problem.device_count(); ++device) hear(search::all_on(units_.problem, device));
    const std::size_t singles = proposals_.size();
    hear_searches();

    // The file's own order and storage ids change the plan a little, so they are tried last, and can only veto.
    std::vector<Verdict> in_file;
    for (std::size_t index = 0; index < singles; ++index) in_file.push_back(try_in_file(proposals_[index]));
    const Verdict best_single = std::ranges::min(in_file);
    std::vector<std::size_t> ranking(proposals_.size());
    std::iota(ranking.begin(), ranking.end(), 0);
    std::ranges::stable_sort(ranking, {}, [&](std::size_t index) { return proposals_[index].verdict; });
    std::pair closest{Verdict{search::unlimited, search::barred}, std::size_t{0}};
    for (const std::size_t index : ranking) {
      const Verdict verdict = index < singles ? in_file[index] : try_in_file(proposals_[index]);
      if (verdict.missing_bytes == 0 && Verdict{0, verdict.ms * (1 - 1e-12)} <= best_single) return choices_of(index);
      closest = std::min(closest, {verdict, index});
    }
    return choices_of(closest.second);
  }

 private:
  struct Verdict {
    std::size_t missing_bytes = 0;  // In all budgets.
    double ms = 0;

    friend auto operator<=>(const Verdict&, const Verdict&) = default;
  };

  struct Proposal {
    search::Seating seating;
    Choices choices;
    Verdict verdict = {};
    DeviceBytes smallest = {};  // For each budget that is too small, the least that would do.
  };

  Choices choices_of(std::size_t proposal) const { return subject_.in_file_order(proposals_[proposal].choices); }

  Verdict try_out(const Graph& graph, const Options& options, const Choices& choices, DeviceBytes& smallest) const {
    try {
      return {0, predict(Trial(graph, options, choices).plan, subject_.costs).latency_ms};
    } catch (const OverBudget& error) {
      smallest = error.smallest;
      Verdict verdict;
      for (const auto& [device, bytes] : smallest) verdict.missing_bytes += bytes - budgets_of(options).at(device);
      return verdict;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::unsupported) throw;
      return {search::unlimited};  // A device refuses a layout that only this placement has.
    }
  }

  Verdict try_in_file(const Proposal& proposal) const {
    DeviceBytes ignored;
    return try_out(subject_.graph, subject_.options, subject_.in_file_order(proposal.choices), ignored);
  }

  const Proposal& hear(const search::Seating& seating) {
    const auto heard = std::ranges::find(proposals_, seating, &Proposal::seating);
    if (heard != proposals_.end()) return *heard;
    Options options = subject_.unbounded;
    options.budgets = subject_.options.budgets;
    Proposal proposal{seating, explain_seating(subject_, survey_, units_, seating, fallback_)};
    proposal.verdict = try_out(subject_.sorted, options, proposal.choices, proposal.smallest);
    return proposals_.emplace_back(std::move(proposal));
  }

  // While what it finds does not fit, it searches again with more room for the values on those devices.
  void hear_searches() {
    search::Problem& problem = units_.problem;
    for (int round = 0; round < most_searches; ++round) {
      const search::Seating in_turn = search::find_seating(problem);
      const DeviceBytes smallest = hear(in_turn).smallest;
      if (hear(search::exploit_overlap(problem, in_turn)).smallest.empty() || smallest.empty()) return;
      for (int device = 0; device < problem.device_count(); ++device) {
        const auto least = smallest.find(survey_.devices[device]);
        if (least == smallest.end()) continue;
        const double lack =
            static_cast<double>(least->second) / static_cast<double>(problem.devices[device].budget + 1);
        for (std::vector<search::Work>& node : problem.nodes) {
          std::size_t& bytes = node[device].working_bytes;
          const double more = std::clamp(lack, 1.5, 16.0) * static_cast<double>(bytes);
          bytes = static_cast<std::size_t>(std::min(more, static_cast<double>(most_packed_bytes)));
        }
      }
    }
  }

  const Subject& subject_;
  const Survey& survey_;
  Units units_;
  DeviceId fallback_;
  std::vector<Proposal> proposals_;
};

DeviceId fallback_among(const Graph& graph, const Options& options, const std::vector<DeviceId>& candidates) {
  const DeviceId named = remapped(options.device.value_or(graph.fallback_device.value_or(host_device)), options.remap);
  return std::ranges::count(candidates, named) > 0 ? named : candidates.front();
}

}  // namespace

Choices fastest_among(const Graph& graph, const Options& options, const std::vector<DeviceId>& candidates,
                      std::vector<std::string>& notes) {
  const std::vector<bool> open = open_nodes(graph, options);
  if (std::ranges::count(open, true) == 0) {
    notes.emplace_back(
        "--place auto has nothing to choose: every node is pinned, precompiled, folded or bound by a Copy");
    return {};
  }
  if (candidates == std::vector{host_device}) {
    if (options.devices.empty())
      notes.emplace_back("--place auto knows of no device but the CPU; name others with --devices");
    return all_nodes_on(open, host_device, "auto: the only device that it may use");
  }

  const Subject subject = prepare(graph, options, notes);
  const Survey found = survey(subject, candidates, notes);
  const DeviceId fallback = fallback_among(graph, options, candidates);
  const auto late = std::ranges::count_if(found.nodes, [](const Survey::Node& node) { return node.open && node.late; });
  if (late > 0) {
    notes.push_back(concat("--place auto cannot time ", late, late == 1 ? " node" : " nodes",
                           " whose sizes only a run can tell, and uses ", fallback, " there; --device names another"));
  }
  if (takes_search_on_trust(subject)) {
    notes.emplace_back("--place auto does not check its choice against real plans, because the graph is very large");
  }
  return Judge(subject, found, fallback).run();
}

}  // namespace tandem::placing
