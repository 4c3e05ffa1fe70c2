// How work is shared between threads.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "base/threads/thread_pool.h"
#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu::tiled {

using simd::divide_up;
using simd::Index;
using simd::round_up;

struct Range {
  Index begin = 0;
  Index end = 0;

  Index size() const { return end - begin; }

  // One of `parts` nearly equal ranges that cover this one, and start at multiples of `unit` within it.
  Range share(Index part, Index parts, Index unit = 1) const {
    const Index units = divide_up(size(), unit);
    return {begin + units * part / parts * unit, std::min(end, begin + units * (part + 1) / parts * unit)};
  }
};

inline Range share_of(Index count, Index part, Index parts, Index unit = 1) {
  return Range{0, count}.share(part, parts, unit);
}

// Waking a thread costs about as much as this many multiplications.
inline constexpr double least_work_per_thread = 1 << 16;

inline int threads_for(double work, Index pieces, int threads) {
  return static_cast<int>(std::clamp<double>(work / least_work_per_thread, 1, std::min<double>(threads, pieces)));
}

// Into how many pieces each part is cut, for in_parallel_pieces.
inline int pieces_for(double work, int parts) {
  constexpr double least_piece_work = 1 << 20;
  constexpr double most_pieces = 8;
  return parts == 1 ? 1 : static_cast<int>(std::clamp(work / parts / least_piece_work, 1.0, most_pieces));
}

// Calls work(thread, part, piece) for each piece of each part. A thread that has finished its own part helps with the
// others', since cores that are shared with other work run at unequal speeds.
template <class Work>
void in_parallel_pieces_on(int parts, int pieces, const Work& work) {
  constexpr int most_helping = 16;
  if (pieces == 1 || parts > most_helping) {
    return parallel_for(parts, [pieces, &work](int part) {
      for (int piece = 0; piece < pieces; ++piece) work(part, part, piece);
    });
  }
  struct alignas(64) Counter {
    std::atomic<int> taken = 0;
  };
  std::array<Counter, most_helping> counters;
  parallel_for(parts, [&](int own) {
    for (int offset = 0; offset < parts; ++offset) {
      const int part = (own + offset) % parts;
      for (int piece = counters[part].taken++; piece < pieces; piece = counters[part].taken++) work(own, part, piece);
    }
  });
}

// The same for a work(part, piece) that has no workspace.
template <class Work>
void in_parallel_pieces(int parts, int pieces, const Work& work) {
  in_parallel_pieces_on(parts, pieces, [&work](int /*thread*/, int part, int piece) { work(part, piece); });
}

// Calls work(thread, piece) for each piece, on whichever of the threads is free first.
template <class Work>
void share_pieces(int threads, Index pieces, const Work& work) {
  std::atomic<Index> taken = 0;
  parallel_for(threads, [&](int thread) {
    for (Index piece = taken++; piece < pieces; piece = taken++) work(thread, piece);
  });
}

// Shares out a matrix by rows, which keeps each thread's results in its own cache, while each then has `least_rows`.
// Beyond that it shares by panels of columns, so that no weight is fetched twice. A thread stays idle where
// that makes the largest part smaller.
class Grid {
 public:
  Grid(Index rows, Index least_rows, Index columns, Index panel, int threads)
      : rows_(rows), columns_(columns), panel_(panel) {
    const Index panels = divide_up(columns, panel);
    const auto largest_part = [&](int column_parts) {
      return static_cast<double>(std::max(least_rows, divide_up(rows, threads / column_parts))) *
             static_cast<double>(divide_up(panels, column_parts));
    };
    constexpr double least_gain = 1.05;
    for (int parts = 2; parts <= threads && parts <= panels; ++parts) {
      if (least_gain * largest_part(parts) < largest_part(column_parts_)) column_parts_ = parts;
    }
    row_parts_ = static_cast<int>(std::min<Index>(threads / column_parts_, rows));
  }

  int parts() const { return row_parts_ * column_parts_; }
  int row_parts() const { return row_parts_; }
  Range rows(int part) const { return share_of(rows_, part / column_parts_, row_parts_); }
  Range columns(int part) const { return share_of(columns_, part % column_parts_, column_parts_, panel_); }

 private:
  Index rows_;
  Index columns_;
  Index panel_;
  int row_parts_ = 1;
  int column_parts_ = 1;
};

}  // namespace tandem::cpu::tiled
