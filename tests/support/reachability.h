#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "planner/plan.h"

// The slow and plain way to decide whether a well-formed plan is free of races and stale reads.
namespace tandem::test {

// result[j][i] says that step i has ended before step j starts. One more row stands for the host after the last step.
inline std::vector<std::vector<char>> ancestors_of_steps(const Plan& plan) {
  const std::size_t count = plan.steps.size();
  std::vector<std::vector<char>> ancestors(count + 1, std::vector<char>(count));
  for (std::size_t j = 0; j <= count; ++j) {
    const Step later = j < count ? plan.steps[j] : Step{};
    for (std::size_t i = j; i-- > 0;) {
      const Step& earlier = plan.steps[i];
      const bool signals =
          earlier.kind == Step::Kind::record && later.kind == Step::Kind::wait && earlier.index == later.index;
      if (ancestors[j][i] != 0 || !(earlier.queue == later.queue || earlier.queue == 0 || signals)) continue;
      ancestors[j][i] = 1;
      for (std::size_t k = 0; k < i; ++k) ancestors[j][k] = std::max(ancestors[j][k], ancestors[i][k]);
    }
  }
  return ancestors;
}

struct Access {
  std::size_t step;
  ByteRange region;
  bool writes = false;
  bool first_write = false;
};

inline std::vector<Access> accesses_of(const Plan& plan) {
  std::vector<Access> accesses;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    for (const ByteRange& read : step.reads) accesses.push_back({index, read});
    for (const ByteRange& write : step.writes) accesses.push_back({index, write, true, &write == step.writes.data()});
    accesses.push_back({index, step.workspace, true});
    accesses.back().region.content = -1;
  }
  std::erase_if(accesses, [](const Access& access) {
    return access.region.bytes == 0 || access.region.space == Space::input || access.region.space == Space::weight;
  });
  return accesses;
}

inline bool overlap(const ByteRange& a, const ByteRange& b) {
  return a.space == b.space && a.index == b.index && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

// Whether the latest write that overlaps the read is the one that it names, and covers it.
inline bool sees_its_content(const std::vector<Access>& accesses, std::size_t read) {
  const ByteRange& wanted = accesses[read].region;
  for (std::size_t i = read; i-- > 0;) {
    const ByteRange& found = accesses[i].region;
    if (!accesses[i].writes || !overlap(found, wanted)) continue;
    return found.content == wanted.content && found.offset <= wanted.offset &&
           wanted.offset + wanted.bytes <= found.offset + found.bytes;
  }
  return false;
}

inline bool is_safe_by_reachability(const Plan& plan) {
  const auto ancestors = ancestors_of_steps(plan);
  const std::vector<Access> accesses = accesses_of(plan);
  for (std::size_t j = 0; j < accesses.size(); ++j) {
    const Access& b = accesses[j];
    if (!b.writes && !sees_its_content(accesses, j)) return false;
    for (std::size_t i = 0; i < j; ++i) {
      const Access& a = accesses[i];
      if (!(a.writes || b.writes) || !overlap(a.region, b.region)) continue;
      const bool in_place = a.step == b.step && !a.writes && a.region.may_overwrite && b.first_write &&
                            a.region.offset == b.region.offset && a.region.bytes == b.region.bytes;
      if (!in_place && ancestors[b.step][a.step] == 0) return false;
    }
  }
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const bool works = plan.steps[index].kind == Step::Kind::launch || plan.steps[index].kind == Step::Kind::copy;
    if (works && ancestors.back()[index] == 0) return false;
  }
  return true;
}

}  // namespace tandem::test
