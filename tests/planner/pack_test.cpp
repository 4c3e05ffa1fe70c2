#include "planner/memory/packing/pack.h"

#include "planner/schedule/tasks.h"

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <map>
#include <random>

#include "planner/memory/packing/search.h"

using namespace tandem;

namespace {

Block interval(std::size_t bytes, int first, int last) { return {bytes, {first}, {last + 1}, first, last}; }

int below(std::mt19937& random, int limit) { return static_cast<int>(random() % limit); }

// Replays the steps of one queue, with the live bytes in a map.
bool is_safe(const std::vector<Block>& blocks, const Packing& packing) {
  std::vector<std::pair<int, int>> events;  // At an odd time a block starts.
  for (int index = 0; index < std::ssize(blocks); ++index) {
    if (blocks[index].bytes == 0) continue;
    events.insert(events.end(), {{2 * blocks[index].first_step + 1, index}, {2 * blocks[index].last_step + 2, index}});
  }
  std::ranges::sort(events);
  std::map<std::size_t, std::size_t> begins{{packing.bytes + 1, packing.bytes}};  // By end.
  for (const auto& [time, index] : events) {
    const std::size_t begin = packing.offsets[index];
    const std::size_t end = begin + blocks[index].bytes;
    if (time % 2 == 0) {
      begins.erase(end);
      continue;
    }
    if (end > packing.bytes || begins.upper_bound(begin)->second < end) return false;
    begins[end] = begin;
  }
  return true;
}

// Tries every offset for every block. `taken` has a bit for each byte at each step.
bool fits_by_brute_force(const std::vector<Block>& blocks, std::size_t index, std::size_t bytes,
                         std::array<std::uint64_t, 16> taken = {}) {
  if (index == blocks.size()) return true;
  const Block& block = blocks[index];
  std::uint64_t in_the_way = 0;
  for (int step = block.first_step; step <= block.last_step; ++step) in_the_way |= taken[step];
  for (std::size_t offset = 0; offset + block.bytes <= bytes; ++offset) {
    const std::uint64_t mask = ((std::uint64_t{1} << block.bytes) - 1) << offset;
    if (mask & in_the_way) continue;
    auto next = taken;
    for (int step = block.first_step; step <= block.last_step; ++step) next[step] |= mask;
    if (fits_by_brute_force(blocks, index + 1, bytes, next)) return true;
  }
  return false;
}

// Every step is full: what ends makes room for new blocks of other sizes. So the bound often cannot be met.
std::vector<Block> crowded_blocks(std::mt19937& random, int bytes, int steps) {
  std::vector<Block> blocks;
  std::vector<int> freed(steps + 1);
  freed[0] = bytes;
  for (int step = 0; step < steps; ++step) {
    for (int room = freed[step]; room > 0;) {
      const int size = std::min(room, 1 + below(random, 3));
      const int end = std::min(steps, step + 1 + below(random, 4));
      blocks.push_back(interval(size, step, end - 1));
      freed[end] += size;
      room -= size;
    }
  }
  return blocks;
}

// Covers a rectangle of steps and bytes with blocks, so a packing without a gap exists.
std::vector<Block> tiling(std::mt19937& random, std::size_t bytes, int steps) {
  std::vector<Block> blocks;
  std::vector<std::size_t> heights(steps);
  for (auto lowest = heights.begin(); *lowest < bytes; lowest = std::ranges::min_element(heights)) {
    const std::size_t floor = *lowest;
    const auto first = static_cast<int>(lowest - heights.begin());
    const int limit = std::min(steps, first + 1 + below(random, 8));
    const std::size_t size = std::min<std::size_t>(bytes - floor, 1 + below(random, 30));
    int end = first;
    for (; end < limit && heights[end] == floor; ++end) heights[end] += size;
    blocks.push_back(interval(size, first, end - 1));
  }
  std::ranges::shuffle(blocks, random);
  return blocks;
}

}  // namespace

TEST_CASE("A chain needs its largest pair of neighbours", "[pack]") {
  const Packing packing = pack({interval(3, 0, 1), interval(5, 1, 2), interval(2, 2, 3), interval(7, 3, 4)});
  CHECK(packing.lower_bound_bytes == 9);
  CHECK(packing.bytes == 9);
  CHECK(pack({}).bytes == 0);
}

TEST_CASE("A chain of any length and sizes meets the bound", "[pack]") {
  std::mt19937 random(7);
  std::vector<Block> blocks;
  std::size_t largest_pair = 0;
  for (int step = 0; step < 5000; ++step) {
    blocks.push_back(interval(1 + below(random, 1000), step, step + 1));
    if (step > 0) largest_pair = std::max(largest_pair, blocks[step - 1].bytes + blocks[step].bytes);
  }
  const Packing packing = pack(blocks);
  CHECK(packing.bytes == largest_pair);
  CHECK(is_safe(blocks, packing));
}

TEST_CASE("List order alone does not let two blocks share bytes", "[pack]") {
  const Block read_by_second_queue{8, {0, 0}, {1, 1}, 0, 1};
  CHECK(pack({read_by_second_queue, {8, {1, 0}, {2, 0}, 2, 2}}).bytes == 16);
  CHECK(pack({read_by_second_queue, {8, {1, 1}, {2, 1}, 2, 2}}).bytes == 8);
}

TEST_CASE("Empty blocks take no room, and huge ones do not overflow", "[pack]") {
  CHECK(pack({interval(0, 0, 1), interval(0, 1, 1)}).offsets == std::vector<std::size_t>{0, 0});
  const std::size_t third = most_total_bytes / 3;
  const std::vector blocks{interval(third, 0, 1), interval(0, 0, 2), interval(third - 1, 1, 2), interval(third, 2, 2)};
  CHECK(pack(blocks).bytes == 2 * third - 1);
  CHECK(is_safe(blocks, pack(blocks)));
}

TEST_CASE("Small problems get the arena that brute force finds", "[pack]") {
  std::mt19937 random(1);
  int above_the_bound = 0;
  for (int round = 0; round < 1500; ++round) {
    CAPTURE(round);
    const std::vector<Block> blocks = crowded_blocks(random, 5 + round % 3, 10 + round % 7);
    const Packing packing = pack(blocks);
    REQUIRE(packing.lower_bound_bytes == 5U + round % 3);
    REQUIRE(is_safe(blocks, packing));
    if (packing.bytes > packing.lower_bound_bytes) {
      ++above_the_bound;
      REQUIRE_FALSE(fits_by_brute_force(blocks, 0, packing.bytes - 1));
    }
    // The search needs no help from the greedy passes.
    const packing::Slices slices = packing::slice(blocks);
    std::int64_t effort = effort_at_load;
    REQUIRE(packing::search_under(slices, static_cast<packing::Units>(packing.bytes / slices.unit_bytes), effort));
  }
  CHECK(above_the_bound > 5);
}

TEST_CASE("Effort finds the tilings that one greedy pass misses, and the same each time", "[pack]") {
  std::mt19937 random(3);
  int missed_without_effort = 0;
  for (int round = 0; round < 20; ++round) {
    CAPTURE(round);
    const std::vector<Block> blocks = tiling(random, 100, 40);
    const Packing packing = pack(blocks);
    REQUIRE(packing.bytes == 100);
    REQUIRE(is_safe(blocks, packing));
    REQUIRE(pack(blocks).offsets == packing.offsets);
    const Packing hasty = pack(blocks, 0);
    REQUIRE(is_safe(blocks, hasty));
    missed_without_effort += hasty.bytes > 100;
  }
  CHECK(missed_without_effort > 5);
}

TEST_CASE("Many blocks that overlap many others are packed safely", "[pack]") {
  std::mt19937 random(4);
  std::vector<Block> blocks;
  for (int step = 0; step < 10'000; ++step) {
    blocks.push_back(interval(1 + below(random, 1000), step, step + below(random, 10'000)));
  }
  const Packing packing = pack(blocks);
  CHECK(is_safe(blocks, packing));
  CHECK(packing.bytes < packing.lower_bound_bytes * 11 / 10);
}
