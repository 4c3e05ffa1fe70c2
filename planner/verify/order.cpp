// Follows every byte through the steps, under every order in which the queues may run.

#include <set>

#include "planner/verify/checks.h"

namespace tandem::checks {
namespace {

constexpr int no_content = -1;

// What has happened so far to each byte of one memory.
class History {
 public:
  explicit History(std::size_t queue_count) { spans_[0].last_use.assign(queue_count, no_step); }

  // `ended` holds each queue's latest step that has surely ended when the present one starts.
  void check_read(const ByteRange& region, const VectorClock& ended) {
    for (auto [span, end] = cut(region); span != end; ++span) {
      const State& state = span->second;
      require(state.writer != no_step, "it reads byte ", span->first, ", which nothing has written");
      require(state.content == region.content && state.content != no_content, "it reads byte ", span->first,
              " for content ", region.content, ", but step ", state.writer, " has put something else there");
      require(state.writer <= ended[state.writer_queue], "it may read byte ", span->first, " before step ",
              state.writer, " has written it");
    }
  }

  void note_read(const ByteRange& region, int queue, int step) {
    auto [span, end] = cut(region);
    span->second.last_use[queue] = step;
    for (auto next = std::next(span); next != end; next = std::next(span)) {
      next->second.last_use[queue] = step;
      if (next->second == span->second) {
        spans_.erase(next);
      } else {
        span = next;
      }
    }
  }

  void write(const ByteRange& region, int content, int queue, int step, const VectorClock& ended) {
    const auto [first, end] = cut(region);
    for (auto span = first; span != end; ++span) {
      for (std::size_t other = 0; other < ended.size(); ++other) {
        const int user = span->second.last_use[other];
        require(user != step, "two of its regions overlap at byte ", span->first);
        require(user <= ended[other], "it may write byte ", span->first, " while step ", user, " still uses it");
      }
    }
    require(content == no_content || contents_.insert(content).second, "content ", content, " is written twice");
    spans_.erase(std::next(first), end);
    first->second = {content, step, queue, VectorClock(ended.size(), no_step)};
    first->second.last_use[queue] = step;
  }

  bool written() const { return !contents_.empty(); }

 private:
  struct State {
    int content = no_content;
    int writer = no_step;
    int writer_queue = 0;
    VectorClock last_use;  // The write, and the reads since.

    friend bool operator==(const State&, const State&) = default;
  };
  using Spans = std::map<std::size_t, State>;  // By first byte; each reaches to the next.

  Spans::iterator cut_at(std::size_t byte) {
    return spans_.try_emplace(byte, std::prev(spans_.upper_bound(byte))->second).first;
  }

  std::pair<Spans::iterator, Spans::iterator> cut(const ByteRange& region) {
    return {cut_at(region.offset), cut_at(region.offset + region.bytes)};
  }

  Spans spans_;
  std::set<int> contents_;
};

bool is_overwritten_in_place(const Step& step, const ByteRange& read) {
  if (!read.may_overwrite || step.kind != Step::Kind::launch || step.writes.empty()) return false;
  const ByteRange& write = step.writes.front();
  return read.space == write.space && read.index == write.index && read.offset == write.offset &&
         read.bytes == write.bytes;
}

// Follows the steps in the order in which they are issued, knowing only what the plan makes certain.
class Replay {
 public:
  explicit Replay(const Plan& plan)
      : plan_(plan),
        ended_(plan.queues.size(), VectorClock(plan.queues.size(), no_step)),
        last_work_(plan.queues.size(), no_step),
        arenas_(plan.arenas.size(), History(plan.queues.size())),
        outputs_(plan.outputs.size(), History(plan.queues.size())) {}

  void issue(int index, const Step& step) {
    VectorClock& ended = ended_[step.queue];
    merge(ended, ended_[calling_thread]);
    if (step.kind == Step::Kind::record) {
      require(events_.emplace(step.index, ended).second, "event ", step.index, " is recorded twice");
    } else if (step.kind == Step::Kind::wait) {
      require(events_.contains(step.index), "it waits for event ", step.index, " before that is recorded");
      merge(ended, events_.at(step.index));
    } else {
      access(step, index, ended);
      ended[step.queue] = last_work_[step.queue] = index;
    }
  }

  void finish() const {
    for (std::size_t queue = 0; queue < last_work_.size(); ++queue) {
      require(last_work_[queue] <= ended_[calling_thread][queue], "the host never waits for step ", last_work_[queue]);
    }
    for (std::size_t output = 0; output < outputs_.size(); ++output) {
      const Binding& binding = plan_.outputs[output];
      require(outputs_[output].written() || binding.type.bytes() == 0 || binding.updates >= 0, "nothing writes output ",
              output);
    }
  }

 private:
  // Null where there is nothing to follow: inputs and weights never change.
  History* history_of(const ByteRange& region) {
    if (region.bytes == 0 || region.space == Space::input || region.space == Space::weight) return nullptr;
    return &(region.space == Space::arena ? arenas_ : outputs_)[region.index];
  }

  void access(const Step& step, int index, const VectorClock& ended) {
    for (const ByteRange& region : step.reads) {
      History* const history = history_of(region);
      if (!history) continue;
      history->check_read(region, ended);
      if (!is_overwritten_in_place(step, region)) history->note_read(region, step.queue, index);
    }
    for (const ByteRange& region : step.writes) {
      History* const history = history_of(region);
      if (!history) continue;
      require(region.space == Space::arena || !history->written(), "output ", region.index, " is written twice");
      history->write(region, region.content, step.queue, index, ended);
    }
    if (History* history = history_of(step.workspace)) {
      history->write(step.workspace, no_content, step.queue, index, ended);
    }
  }

  const Plan& plan_;
  std::vector<VectorClock> ended_;  // For each queue: what has surely ended when its next step starts.
  VectorClock last_work_;           // Each queue's latest launch or copy.
  std::map<int, VectorClock> events_;
  std::vector<History> arenas_;
  std::vector<History> outputs_;
};

}  // namespace

void check_steps(const Plan& plan) {
  Replay replay(plan);
  for_each_step(plan, [&](int index, const Step& step) {
    check_form(plan, step);
    replay.issue(index, step);
  });
  replay.finish();
}

void check_steps_in_cuts(const Plan& plan) {
  Replay replay(plan);
  for_each_step(plan, [&](int index, const Step& step) { replay.issue(index, in_cuts(plan, step)); });
}

}  // namespace tandem::checks
