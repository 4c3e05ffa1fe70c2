// Plans that serve a range of shapes.

#include "planner/verify/checks.h"

namespace tandem::checks {
namespace {

class FitChecker {
 public:
  FitChecker(const Plan& plan, const Resizing& resizing)
      : plan_(plan), resizing_(resizing), written_(plan.range_layout.slots.size()) {
    require(resizing.layout == &plan.range_layout && resizing.cuts.size() == plan.arenas.size(),
            "it is another plan's");
    for (std::size_t arena = 0; arena < plan.arenas.size(); ++arena) {
      const std::vector<std::size_t>& cuts = resizing.cuts[arena];
      require(cuts.size() == plan.range_layout.arenas[arena].count && std::ranges::is_sorted(cuts) &&
                  cuts.back() <= resizing.arenas.at(arena).bytes,
              "the cuts of arena ", arena, " are out of order, or lie outside it");
    }
  }

  void check(const Step& step) {
    const ByteRange first = step.writes.empty() ? ByteRange() : resizing_.resized(step.writes.front());
    for (const ByteRange& traced : step.reads) {
      const ByteRange read = fitted(traced);
      require(read.space != Space::arena || read.bytes == 0 || read.offset + read.bytes <= written_[read.content],
              "it reads bytes of content ", read.content, " that nothing has written");
      require(!shares_slot_with_write(step, traced) || (read.offset == first.offset && read.bytes == first.bytes),
              "it works in place on content ", read.content, ", but that is not the size of its result");
      require(step.kind != Step::Kind::copy || read.bytes == first.bytes, "it copies ", read.bytes, " bytes into ",
              first.bytes);
    }
    for (const ByteRange& write : step.writes) check_write(fitted(write));
    check_write(fitted(step.workspace));
  }

 private:
  const RangeLayout::Slot& slot_of(const ByteRange& region) const { return plan_.range_layout.slots[region.content]; }

  bool shares_slot_with_write(const Step& step, const ByteRange& read) const {
    if (!read.may_overwrite || step.writes.empty()) return false;
    const ByteRange& write = step.writes.front();
    if (read.space != Space::arena || write.space != Space::arena || read.bytes == 0 || write.bytes == 0) return false;
    return slot_of(read).first_cut == slot_of(write).first_cut;
  }

  // The bytes that the region must stay within.
  std::pair<std::size_t, std::size_t> bounds_of(const ByteRange& region) const {
    if (region.space == Space::weight) return {0, weight_bytes(plan_, resizing_.weights, region.index)};
    if (region.space == Space::input) return {0, resizing_.inputs.at(region.index).type.bytes()};
    if (region.space == Space::output) return {0, resizing_.outputs.at(region.index).type.bytes()};
    const std::vector<std::size_t>& cuts = resizing_.cuts[region.index];
    return {cuts[slot_of(region).first_cut], cuts[slot_of(region).end_cut]};
  }

  ByteRange fitted(const ByteRange& traced) const {
    if (traced.bytes == 0) return traced;
    require(traced.extent == no_variable || is_index(traced.extent, resizing_.extents), "a region has no extent");
    const ByteRange region = resizing_.resized(traced);
    const auto [begin, end] = bounds_of(region);
    require(region.offset >= begin && region.offset <= end && region.bytes <= end - region.offset &&
                region.first_element < region.bytes,
            "a region of ", region.bytes, " bytes at ", region.offset, " does not fit between ", begin, " and ", end);
    return region;
  }

  void check_write(const ByteRange& region) {
    if (region.bytes == 0) return;
    const auto [begin, end] = bounds_of(region);
    require(region.offset == begin && begin % buffer_alignment == 0, "it writes at offset ", region.offset,
            ", which is not aligned");
    require(region.space == Space::arena || region.bytes == end, "it writes only a part of output ", region.index);
    if (region.space == Space::arena) written_[region.content] = begin + region.bytes;
  }

  const Plan& plan_;
  const Resizing& resizing_;
  std::vector<std::size_t> written_;  // For each content, where it ends.
};

}  // namespace

Step in_cuts(const Plan& plan, Step step) {
  const RangeLayout& layout = plan.range_layout;
  const auto widen = [&](ByteRange& region) {
    if (region.space != Space::arena || region.bytes == 0) return;
    require(is_index(region.content, layout.slots) && is_index(region.index, layout.arenas), "content ", region.content,
            " has no slot");
    const RangeLayout::Slot& slot = layout.slots[region.content];
    require(slot.first_cut >= 0 && slot.first_cut < slot.end_cut &&
                std::cmp_less(slot.end_cut, layout.arenas[region.index].count),
            "the slot of content ", region.content, " does not lie between two cuts");
    region.offset = slot.first_cut;
    region.bytes = slot.end_cut - slot.first_cut;
  };
  std::ranges::for_each(step.reads, widen);
  std::ranges::for_each(step.writes, widen);
  widen(step.workspace);
  return step;
}

void check_fit(const Plan& plan, const Resizing& resizing) {
  FitChecker checker(plan, resizing);
  for_each_step(plan, [&](int /*index*/, const Step& step) { checker.check(step); });
}

}  // namespace tandem::checks
