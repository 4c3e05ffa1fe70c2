#include "runtime/measure/stopwatch.h"

#include <algorithm>

namespace tandem {

double ms_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> time_calls(const Repeats& repeats, const std::function<void()>& work) {
  std::vector<double> times;
  times.reserve(repeats.most);
  double total = 0;
  while (std::ssize(times) < repeats.least || (std::ssize(times) < repeats.most && total < repeats.patience_ms)) {
    const auto start = std::chrono::steady_clock::now();
    work();
    total += times.emplace_back(ms_since(start));
  }
  std::ranges::sort(times);
  return times;
}

std::vector<Repeats> in_rounds(const Repeats& repeats) {
  constexpr int most_turns = 10;
  const int count = std::min(repeats.least, most_turns);
  std::vector<Repeats> rounds;
  for (int round = 0; round < count; ++round) {
    const auto share = [&](int calls) { return calls * (round + 1) / count - calls * round / count; };
    rounds.push_back({share(repeats.least), share(repeats.most), repeats.patience_ms / count});
  }
  return rounds;
}

}  // namespace tandem
