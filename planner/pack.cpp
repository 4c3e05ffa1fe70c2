#include "planner/pack.h"

#include <array>
#include <limits>
#include <map>
#include <numeric>

namespace tandem {
namespace {

using Conflicts = std::vector<std::vector<int>>;

std::vector<int> sorted_by(const std::vector<Block>& blocks, const auto& key) {
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return key(blocks[index]); });
  return order;
}

std::size_t peak_of_live_bytes(const std::vector<Block>& blocks) {
  std::map<int, std::size_t> changes;  // Unsigned sums wrap around and back.
  for (const Block& block : blocks) {
    changes[block.first_step] += block.bytes;
    changes[block.last_step + 1] -= block.bytes;
  }
  std::size_t live = 0;
  std::size_t peak = 0;
  for (const auto& [step, change] : changes) peak = std::max(peak, live += change);
  return peak;
}

// Sweeps over the blocks as they start, and forgets one when it has ended for all that are still to come.
Conflicts find_conflicts(const std::vector<Block>& blocks) {
  const std::vector<int> order = sorted_by(blocks, [](const Block& block) { return block.first_step; });
  std::vector<Clock> earliest_start(order.size());
  for (std::size_t i = order.size(); i-- > 0;) {
    Clock& earliest = earliest_start[i] = blocks[order[i]].start;
    if (i + 1 == order.size()) continue;
    std::ranges::transform(earliest, earliest_start[i + 1], earliest.begin(), std::ranges::min);
  }
  Conflicts conflicts(blocks.size());
  std::vector<int> open;
  for (std::size_t i = 0; i < order.size(); ++i) {
    std::erase_if(open, [&](int other) { return not_after(blocks[other].end, earliest_start[i]); });
    for (const int other : open) {
      if (not_after(blocks[other].end, blocks[order[i]].start)) continue;
      conflicts[other].push_back(order[i]);
      conflicts[order[i]].push_back(other);
    }
    open.push_back(order[i]);
  }
  return conflicts;
}

enum class Fit { lowest, tightest };

class Packer {
 public:
  explicit Packer(const std::vector<Block>& blocks) : blocks_(blocks), conflicts_(find_conflicts(blocks)) {
    best_.bytes = std::numeric_limits<std::size_t>::max();
    best_.lower_bound_bytes = peak_of_live_bytes(blocks);
  }

  Packing pack() && {
    const auto size = [](const Block& block) { return static_cast<double>(block.bytes); };
    const auto length = [](const Block& block) { return block.last_step - block.first_step + 1; };
    std::array orders{sorted_by(blocks_, [&](const Block& block) { return -size(block); }),
                      sorted_by(blocks_, [&](const Block& block) { return -size(block) * length(block); }),
                      sorted_by(blocks_, [&](const Block& block) { return -length(block); })};
    for (int round = 0; round < most_rounds && work_ < work_limit; ++round) {
      for (std::vector<int>& order : orders) {
        for (const Fit fit : {Fit::tightest, Fit::lowest}) {
          place_in_order(order, fit);
          if (best_.bytes == best_.lower_bound_bytes) return std::move(best_);
        }
        promote_overflowing(order);
      }
    }
    return std::move(best_);
  }

 private:
  static constexpr int most_rounds = 64;
  static constexpr std::size_t work_limit = 2'000'000;  // Conflicts visited, after which no new round starts.
  static constexpr std::size_t unplaced = std::numeric_limits<std::size_t>::max();

  std::size_t find_gap(int block, Fit fit) {
    taken_.clear();
    for (const int other : conflicts_[block]) {
      if (offsets_[other] != unplaced) taken_.emplace_back(offsets_[other], offsets_[other] + blocks_[other].bytes);
    }
    work_ += conflicts_[block].size() + 1;
    std::ranges::sort(taken_);
    std::size_t floor = 0;
    std::size_t best_offset = unplaced;
    std::size_t best_gap = unplaced;
    for (const auto& [begin, end] : taken_) {
      if (begin >= floor + blocks_[block].bytes && begin - floor < best_gap) {
        if (fit == Fit::lowest) return floor;
        best_offset = floor;
        best_gap = begin - floor;
      }
      floor = std::max(floor, end);
    }
    return std::min(best_offset, floor);
  }

  void place_in_order(const std::vector<int>& order, Fit fit) {
    offsets_.assign(blocks_.size(), unplaced);
    std::size_t top = 0;
    for (const int block : order) {
      offsets_[block] = find_gap(block, fit);
      top = std::max(top, offsets_[block] + blocks_[block].bytes);
    }
    if (top >= best_.bytes) return;
    best_.bytes = top;
    best_.offsets = offsets_;
  }

  // Blocks that ended above the bound choose first next time.
  void promote_overflowing(std::vector<int>& order) const {
    std::ranges::stable_partition(
        order, [&](int block) { return offsets_[block] + blocks_[block].bytes > best_.lower_bound_bytes; });
  }

  const std::vector<Block>& blocks_;
  Conflicts conflicts_;
  Packing best_;
  std::vector<std::size_t> offsets_;  // Of the latest attempt.
  std::vector<std::pair<std::size_t, std::size_t>> taken_;
  std::size_t work_ = 0;
};

}  // namespace

Packing pack(const std::vector<Block>& blocks) { return Packer(blocks).pack(); }

}  // namespace tandem
