// The parts of the verifier. Each throws an internal Error at the first fault.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/text.h"
#include "planner/plan.h"

namespace tandem::checks {

template <class... Parts>
void require(bool holds, const Parts&... cause) {
  if (holds) return;
  throw Error({.code = ErrorCode::internal,
               .cause = concat(cause...),
               .mend = "this is a fault in Tandem; please report it with the model and the options"});
}

template <class List>
bool is_index(int index, const List& list) {
  return index >= 0 && std::cmp_less(index, list.size());
}

constexpr int calling_thread = 0;
constexpr int no_step = -1;

// For each queue, a step of it or no_step.
using VectorClock = std::vector<int>;

inline void merge(VectorClock& into, const VectorClock& other) {
  for (std::size_t queue = 0; queue < into.size(); ++queue) into[queue] = std::max(into[queue], other[queue]);
}

template <class Visit>
void for_each_region(const Step& step, const Visit& visit) {
  for (const ByteRange& region : step.reads) visit(region);
  for (const ByteRange& region : step.writes) visit(region);
  visit(step.workspace);
}

// Errors name the step.
void for_each_step(const Plan& plan, const std::function<void(int index, const Step&)>& visit);

// A weight's size, in the plan or in `replaced`.
std::size_t weight_bytes(const Plan& plan, const std::map<int, Weight>& replaced, int index);

void check_devices(const Plan& plan);

// All that can be said of a step without knowing the others.
void check_form(const Plan& plan, const Step& step);

// Each step's form, that no two accesses race, and that each read finds its content.
void check_steps(const Plan& plan);

// The same order, with the steps as `in_cuts` gives them.
void check_steps_in_cuts(const Plan& plan);

void check_segments(const Plan& plan);

// The sizes of each output that takes an input's memory.
void check_updated_types(const PlanSizes& sizes);

// An input that is written to has no other reader than the step that does so.
void check_updates(const Plan& plan);

// The step with each region of an arena as its whole slot, in units of the distance from one cut to the next.
Step in_cuts(const Plan& plan, Step step);

// All that the order in cuts takes for granted, and what check_form does of sizes.
void check_fit(const Plan& plan, const Resizing& resizing);

}  // namespace tandem::checks
