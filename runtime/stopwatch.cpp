#include "runtime/stopwatch.h"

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

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
}

}  // namespace tandem
