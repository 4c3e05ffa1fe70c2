#include "planner/memory/packing/search.h"

#include <bit>
#include <random>
#include <tuple>

#include "planner/memory/packing/partial_packing.h"

namespace tandem::packing {
namespace {

constexpr std::size_t most_spans = 4096;  // Memory grows with their square.
constexpr std::int64_t effort_per_choice = 100;
constexpr std::int64_t failures_per_start = 64;
constexpr double merit_noise = 0.3;
constexpr double blame_kept = 0.9;  // From one start to the next.

// 1 1 2 1 1 2 4 ...: Luby's lengths for restarts, which are near the best for any problem and grow without bound.
std::int64_t restart_length(std::uint64_t start) {
  while (!std::has_single_bit(start + 1)) start -= std::bit_floor(start) - 1;
  return static_cast<std::int64_t>(std::bit_floor(start));
}

// Any packing can be let fall until each span rests on another. So in a valley, a run of slices with one floor between
// higher ones, each slice either gets a span of that valley on its floor, or stays empty there. The search tries these
// options depth first, for the slice that has the fewest and has overflowed most, and often starts afresh.
class Search {
 public:
  Search(const Slices& slices, Units ceiling, std::int64_t& effort)
      : spans_(slices.spans),
        slice_count_(static_cast<int>(slices.loads.size())),
        effort_(effort),
        packing_(slices, ceiling, effort),
        merits_(spans_.size()),
        blames_(slices.loads.size()),
        ending_(slices.loads.size()) {}

  std::optional<Offsets> run() && {
    std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): plans must be reproducible.
    for (std::uint64_t start = 1; effort_ > 0; ++start) {
      for (std::size_t span = 0; span < spans_.size(); ++span) {
        const double noise = merit_noise * static_cast<double>(random()) / std::minstd_rand::max();
        merits_[span] = merit(spans_[span], preferences[start % preferences.size()]) * (1 + noise);
      }
      for (double& blame : blames_) blame *= blame_kept;
      const Outcome outcome = descend(failures_per_start * restart_length(start));
      if (outcome == Outcome::packed) return packing_.offsets();
      if (outcome == Outcome::impossible) break;
    }
    return std::nullopt;
  }

 private:
  enum class Outcome { packed, impossible, undecided };

  // The options that are not spans.
  static constexpr int leave_empty = -1;
  static constexpr int fill_valley = -2;

  struct Range {
    int first = 0;
    int last = 0;
  };
  struct Choice {
    int slice = 0;
    Range valley;
    Range part;  // The slices that waiting spans join to it.
    std::size_t mark = 0;
    std::vector<int> options = {};  // Untried, the best last.
  };

  Outcome descend(std::int64_t failures_left) {
    packing_.undo_to(0);
    std::vector<Choice> path;
    while (std::optional<Choice> choice = choose()) {
      path.push_back(std::move(*choice));
      while (!try_next(path.back())) {
        back_up(path);
        if (path.empty()) return Outcome::impossible;
        if (--failures_left < 0 || effort_ <= 0) return Outcome::undecided;
        packing_.undo_to(path.back().mark);
      }
      if (effort_ <= 0) return Outcome::undecided;
    }
    return Outcome::packed;
  }

  // Returns to the latest choice that has an option left and bears on the part that failed.
  static void back_up(std::vector<Choice>& path) {
    Range failed = path.back().part;
    for (; !path.empty(); path.pop_back()) {
      const Choice& choice = path.back();
      if (choice.part.last < failed.first || choice.part.first > failed.last) continue;
      if (!choice.options.empty()) return;
      failed = choice.part;
    }
  }

  // Nothing once all spans are placed.
  std::optional<Choice> choose() {
    std::optional<Choice> best;
    double best_score = std::numeric_limits<double>::max();
    int part_first = 0;
    for (int first = 0, last = 0; first < slice_count_ && best_score > 0; first = ++last) {
      const Level floor = packing_.floor_of(first);
      if (first > 0 && !packing_.joins_next(first - 1)) part_first = first;
      while (packing_.joins_next(last) && packing_.floor_of(last + 1) == floor) ++last;
      if (floor == PartialPacking::done || floor > lower_wall({first, last})) continue;
      const auto [score, slice] = hardest_slice({first, last});
      if (score >= best_score) continue;
      best_score = score;
      best = {.slice = slice, .valley = {first, last}, .part = {part_first, last}, .mark = packing_.mark()};
    }
    effort_ -= effort_per_choice + slice_count_;
    if (!best) return best;
    while (packing_.joins_next(best->part.last)) ++best->part.last;
    best->options = options_for(*best);
    return best;
  }

  Level lower_wall(Range range) const {
    const bool has_left = range.first > 0 && packing_.joins_next(range.first - 1);
    return std::min(has_left ? packing_.floor_of(range.first - 1) : PartialPacking::done,
                    packing_.joins_next(range.last) ? packing_.floor_of(range.last + 1) : PartialPacking::done);
  }

  // With its score, which is 0 where there is only one option.
  std::pair<double, int> hardest_slice(Range valley) {
    const Level floor = packing_.floor_of(valley.first);
    if (floor % 2 == 1) return {0, valley.first};
    std::pair hardest{std::numeric_limits<double>::max(), 0};
    int candidates = 0;
    for (int slice = valley.first; slice <= valley.last; ++slice) {
      for (int span = packing_.first_starting_in(slice); span < packing_.first_starting_in(slice + 1); ++span) {
        if (packing_.level_of(span) != floor) continue;
        ++candidates;
        ++ending_[spans_[span].last];
      }
      const int options = candidates + (packing_.fits(slice, floor + 1) ? 1 : 0);
      hardest = std::min(hardest, {options == 1 ? 0 : options / (1 + blames_[slice]), slice});
      candidates -= std::exchange(ending_[slice], 0);
    }
    effort_ -= 2 * (packing_.first_starting_in(valley.last + 1) - packing_.first_starting_in(valley.first));
    return hardest;
  }

  std::vector<int> options_for(const Choice& choice) {
    const Level floor = packing_.floor_of(choice.slice);
    if (floor % 2 == 1) return {fill_valley};
    std::vector<int> options;
    for (const int index : packing_.spans_in(choice.slice)) {
      if (packing_.level_of(index) != floor) continue;
      const Span& span = spans_[index];
      // All else in the part is above or below such a span, so it might as well be lowest.
      if (span.first == choice.part.first && span.last == choice.part.last) return {index};
      if (options.empty() || !are_alike(span, spans_[options.back()])) options.push_back(index);
    }
    effort_ -= std::ssize(packing_.spans_in(choice.slice)) + 10 * std::ssize(options);
    std::ranges::sort(options, {}, [&](int span) { return std::tuple(snugness(span, choice), merits_[span], span); });
    if (packing_.fits(choice.slice, floor + 1)) options.insert(options.begin(), leave_empty);
    return options;
  }

  static bool are_alike(const Span& a, const Span& b) {
    return a.first == b.first && a.last == b.last && a.size == b.size;
  }

  // How many walls of the valley the span would touch, and how many neighbours it would be flush with.
  int snugness(int index, const Choice& choice) const {
    const Span& span = spans_[index];
    const Level top = packing_.level_of(index) + 2 * span.size;
    const std::array contacts{span.first == choice.valley.first, span.last == choice.valley.last,
                              span.first > 0 && packing_.floor_of(span.first - 1) == top,
                              span.last + 1 < slice_count_ && packing_.floor_of(span.last + 1) == top};
    return static_cast<int>(std::ranges::count(contacts, true));
  }

  bool try_next(Choice& choice) {
    const int option = choice.options.back();
    choice.options.pop_back();
    std::optional<int> failed_slice;
    if (option == leave_empty) {
      failed_slice = packing_.raise(choice.slice, choice.slice, packing_.floor_of(choice.slice) + 1);
    } else if (option != fill_valley) {
      failed_slice = packing_.place(option);
    } else if (has_room_for_a_span(choice.valley)) {
      failed_slice = choice.slice;  // To put that span there is no worse, and was another option.
    } else {
      failed_slice = packing_.raise(choice.valley.first, choice.valley.last, lower_wall(choice.valley));
    }
    if (failed_slice) ++blames_[*failed_slice];
    return !failed_slice;
  }

  bool has_room_for_a_span(Range valley) const {
    const Level floor = packing_.floor_of(valley.first);
    const Units depth = lower_wall(valley) / 2 - floor / 2;
    for (int span = packing_.first_starting_in(valley.first); span < packing_.first_starting_in(valley.last + 1);
         ++span) {
      if (packing_.level_of(span) == floor && spans_[span].size <= depth) return true;
    }
    return false;
  }

  const std::vector<Span>& spans_;
  int slice_count_;
  std::int64_t& effort_;
  PartialPacking packing_;
  std::vector<double> merits_;
  std::vector<double> blames_;  // For each slice, how often it has overflowed of late.
  std::vector<int> ending_;     // Scratch for hardest_slice; all 0 between calls.
};

}  // namespace

std::optional<Offsets> search_under(const Slices& slices, Units ceiling, std::int64_t& effort) {
  const std::int64_t one_descent = std::ssize(slices.spans) * (effort_per_choice + std::ssize(slices.loads));
  if (slices.spans.size() > most_spans || one_descent > effort) return std::nullopt;
  return Search(slices, ceiling, effort).run();
}

}  // namespace tandem::packing
