#include "planner/memory/packing/pack.h"

#include <limits>

#include "planner/memory/packing/gaps.h"
#include "planner/memory/packing/search.h"
#include "planner/memory/packing/skyline.h"

namespace tandem {
namespace packing {
namespace {

std::size_t peak_in_list_order(const std::vector<Block>& blocks) {
  std::vector<std::pair<int, std::int64_t>> changes;
  for (const Block& block : blocks) {
    changes.emplace_back(block.first_step, static_cast<std::int64_t>(block.bytes));
    changes.emplace_back(block.last_step + 1, -static_cast<std::int64_t>(block.bytes));
  }
  std::ranges::sort(changes);
  std::int64_t live = 0;
  std::int64_t peak = 0;
  for (const auto& [step, change] : changes) peak = std::max(peak, live += change);
  return static_cast<std::size_t>(peak);
}

// Tries ever dearer methods until one meets the bound or the effort is spent.
class Packer {
 public:
  explicit Packer(const std::vector<Block>& blocks)
      : blocks_(blocks),
        slices_(slice(blocks)),
        bound_(static_cast<Units>(peak_in_list_order(blocks) / slices_.unit_bytes)) {}

  Packing pack(std::int64_t effort) && {
    std::int64_t for_orders = effort / 2;
    try_orders(for_orders);
    search(effort / 2 + for_orders);
    Packing packing{std::vector<std::size_t>(blocks_.size()), bytes(top_), bytes(bound_)};
    for (std::size_t span = 0; span < best_.size(); ++span) {
      packing.offsets[slices_.spans[span].block] = bytes(best_[span]);
    }
    return packing;
  }

 private:
  static constexpr int most_rounds = 16;

  struct Pass {
    std::optional<Fit> fit;  // Without one, it fills the skyline.
    std::vector<int> order;
  };

  std::size_t bytes(Units units) const { return static_cast<std::size_t>(units) * slices_.unit_bytes; }

  void keep_if_better(const Offsets& offsets) {
    Units top = 0;
    for (std::size_t span = 0; span < offsets.size(); ++span) {
      top = std::max(top, offsets[span] + slices_.spans[span].size);
    }
    if (top >= top_) return;
    top_ = top;
    best_ = offsets;
  }

  std::vector<Pass> first_passes(bool by_gaps) const {
    const std::vector<Span>& spans = slices_.spans;
    std::vector<Pass> passes;
    if (by_gaps)
      passes.push_back({Fit::outermost, sorted_by(spans.size(), [&](int span) { return spans[span].first; })});
    for (const Preference preference : preferences) {
      const std::vector<int> order = sorted_by(spans.size(), [&](int span) {
        return std::pair(-merit(spans[span], preference), -merit(spans[span], Preference::greatest_area));
      });
      if (by_gaps) passes.insert(passes.begin(), {{Fit::tightest, order}, {Fit::lowest, order}});
      passes.push_back({std::nullopt, order});
    }
    return passes;
  }

  // After each greedy pass, the spans that ended above the bound move to the front of its order. The first round of the
  // cheaper kind of pass is run whatever the effort.
  void try_orders(std::int64_t& effort) {
    const std::optional<Conflicts> conflicts = find_conflicts(blocks_, slices_, effort);
    std::vector<Pass> passes = first_passes(conflicts.has_value());
    for (int round = 0; round < most_rounds; ++round) {
      for (auto& [fit, order] : passes) {
        const bool is_free = round == 0 && fit.has_value() == conflicts.has_value();
        if (effort <= 0 && !is_free) return;
        const Offsets offsets = fit && conflicts ? fill_gaps(slices_, *conflicts, order, *fit, effort)
                                                 : fill_skyline(slices_, order, effort);
        keep_if_better(offsets);
        if (top_ == bound_) return;
        const auto overflows = [&](int span) { return offsets[span] + slices_.spans[span].size > bound_; };
        if (std::ranges::is_partitioned(order, overflows)) order.clear();  // It would only repeat itself.
        std::ranges::stable_partition(order, overflows);
      }
      std::erase_if(passes, [](const Pass& pass) { return pass.order.empty(); });
    }
  }

  // Aims at the peak first, since a tight ceiling prunes hardest, and then halves the range that is left.
  void search(std::int64_t effort) {
    Units lowest = slices_.peak();
    for (Units ceiling = lowest; lowest < top_; ceiling = lowest + (top_ - lowest) / 2) {
      std::int64_t share = effort / 3;
      effort -= share;
      if (const std::optional<Offsets> offsets = search_under(slices_, ceiling, share)) {
        keep_if_better(*offsets);
      } else {
        lowest = ceiling + 1;
      }
      effort += share;
    }
  }

  const std::vector<Block>& blocks_;
  Slices slices_;
  Units bound_;
  Units top_ = std::numeric_limits<Units>::max();
  Offsets best_;
};

}  // namespace
}  // namespace packing

Packing pack(const std::vector<Block>& blocks, std::int64_t effort) { return packing::Packer(blocks).pack(effort); }

}  // namespace tandem
