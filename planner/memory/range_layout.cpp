#include "planner/memory/range_layout.h"

#include <algorithm>
#include <numeric>

#include "planner/schedule/tasks.h"

namespace tandem {
namespace {

using Slot = RangeLayout::Slot;

std::size_t footprint(std::size_t bytes) { return Buffer{.bytes = bytes}.footprint(); }

// The most bytes that are live at one step. For several queues this is less than any arena needs.
std::size_t peak_of(const RangeLayout& layout, const RangeLayout::Cuts& arena, std::size_t steps,
                    const std::vector<std::size_t>& bytes) {
  std::vector<std::size_t> changes(steps + 1);  // They wrap, and their sums do not.
  for (const int content : arena.contents) {
    changes[layout.slots[content].first_step] += bytes[content];
    changes[layout.slots[content].end_step] -= bytes[content];
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return std::ranges::max(changes);
}

void add_slots(const Plan& plan, RangeLayout& layout) {
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    const auto add = [&](const ByteRange& write) {
      if (write.space != Space::arena || write.bytes == 0) return;
      layout.slots.resize(std::max<std::size_t>(layout.slots.size(), write.content + 1));
      layout.slots[write.content] = {.offset = write.offset,
                                     .bytes = write.bytes,
                                     .extent = write.extent,
                                     .first_step = index,
                                     .end_step = index + 1};
      layout.arenas[write.index].contents.push_back(write.content);
    };
    for (const ByteRange& read : step.reads) {
      if (read.space != Space::arena || read.bytes == 0) continue;
      const bool is_replaced =
          read.may_overwrite && step.writes.front().space == Space::arena && step.writes.front().offset == read.offset;
      layout.slots[read.content].end_step = is_replaced ? index : index + 1;
    }
    std::ranges::for_each(step.writes, add);
    add(step.workspace);
  }
}

}  // namespace

RangeLayout range_layout_of(const Plan& plan) {
  RangeLayout layout{.arenas = std::vector<RangeLayout::Cuts>(plan.arenas.size())};
  add_slots(plan, layout);
  std::vector<std::size_t> bytes;
  for (const Slot& slot : layout.slots) bytes.push_back(footprint(slot.bytes));
  for (RangeLayout::Cuts& arena : layout.arenas) {
    std::vector<std::size_t> cuts{0};
    for (const int content : arena.contents) {
      cuts.insert(cuts.end(), {layout.slots[content].offset, layout.slots[content].offset + bytes[content]});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    const auto cut_at = [&](std::size_t offset) {
      return static_cast<int>(std::ranges::lower_bound(cuts, offset) - cuts.begin());
    };
    for (const int content : arena.contents) {
      Slot& slot = layout.slots[content];
      slot.first_cut = cut_at(slot.offset);
      slot.end_cut = cut_at(slot.offset + bytes[content]);
    }
    std::ranges::sort(arena.contents, {}, [&](int content) { return layout.slots[content].end_cut; });
    arena.count = cuts.size();
    arena.slack = static_cast<double>(cuts.back()) /
                  static_cast<double>(std::max<std::size_t>(1, peak_of(layout, arena, plan.steps.size(), bytes)));
  }
  for (const Step& step : plan.steps) {
    const auto note = [&](const ByteRange& region) {
      if (region.extent != no_variable) layout.extents.push_back(region.extent);
    };
    std::ranges::for_each(step.reads, note);
    std::ranges::for_each(step.writes, note);
    note(step.workspace);
  }
  std::ranges::sort(layout.extents);
  layout.extents.erase(std::unique(layout.extents.begin(), layout.extents.end()), layout.extents.end());
  return layout;
}

Resizing resize(const Plan& plan, const Evaluation& sizes) {
  const RangeLayout& layout = plan.range_layout;
  Resizing resized;
  resized.layout = &layout;
  resized.constant_bytes = sizes.constant_bytes();
  resized.extents.resize(layout.extents.empty() ? 0 : layout.extents.back() + 1);
  for (const Variable extent : layout.extents) resized.extents[extent] = sizes.get<Extent>(extent);

  std::vector<std::size_t> bytes;
  bytes.reserve(layout.slots.size());
  for (const Slot& slot : layout.slots) {
    bytes.push_back(footprint(slot.extent == no_variable ? slot.bytes : resized.extents[slot.extent].bytes));
  }
  for (std::size_t index = 0; index < plan.arenas.size(); ++index) {
    const RangeLayout::Cuts& arena = layout.arenas[index];
    std::vector<std::size_t>& cuts = resized.cuts.emplace_back(1, 0);
    for (const int content : arena.contents) {
      const Slot& slot = layout.slots[content];
      cuts.resize(slot.end_cut + 1, cuts.back());
      // It stops growing where no sum can overflow yet, and no memory is that large.
      cuts.back() = std::clamp(cuts[slot.first_cut] + bytes[content], cuts.back(), most_total_bytes);
    }
    resized.arenas.push_back(
        {plan.arenas[index].device, cuts.back(), peak_of(layout, arena, plan.steps.size(), bytes)});
  }
  for (int index = 0; index < std::ssize(plan.kernels); ++index) {
    const Variable choice = plan.kernels[index].choice;
    resized.kernels.push_back(sizes.has_changed(choice) ? sizes.get<std::shared_ptr<const KernelChoice>>(choice)
                                                        : nullptr);
  }
  for (int index = 0; index < std::ssize(plan.weights); ++index) {
    const Weight& traced = plan.weights[index];
    if (!sizes.has_changed(traced.variable)) continue;
    const Weight& now = *sizes.get<std::shared_ptr<const Weight>>(traced.variable);
    resized.weights[index] = {traced.name, traced.device, now.sources, now.packing, traced.streamed};
  }
  return resized;
}

bool is_economical(const Plan& plan, const Resizing& resized, const DeviceBytes& budgets, const MemoryInUse& in_use) {
  constexpr double tolerance = 1 + 1.0 / 32;
  constexpr double harmless_bytes = 256 << 10;
  for (std::size_t index = 0; index < resized.arenas.size(); ++index) {
    const auto [device, bytes, live] = resized.arenas[index];
    const std::size_t held = bytes_on(in_use.arenas, device);
    const double fair =
        std::max(static_cast<double>(live) * plan.range_layout.arenas[index].slack * tolerance, harmless_bytes);
    if (bytes >= most_total_bytes || (bytes > held && static_cast<double>(bytes) > fair)) return false;
    if (!budgets.contains(device)) continue;
    std::size_t needs = std::max(held, bytes + (device.is_host() ? plan.fault_count() * sizeof(std::uint32_t) : 0));
    needs += bytes_on(in_use.taken, device) + bytes_on(resized.carried_bytes, device);
    needs += device.is_host() ? resized.output_bytes : 0;
    for (const auto& [place, weight] : resized.weights) needs += weight.home() == device ? weight.packing.bytes : 0;
    if (needs > budgets.at(device)) return false;
  }
  return true;
}

}  // namespace tandem
