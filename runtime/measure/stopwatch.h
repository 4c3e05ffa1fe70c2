// Times repeated calls.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace tandem {

// Is told the fraction of a long job that is done, and what comes next.
using Progress = std::function<void(double fraction, const std::string& doing)>;

// At least `least` times, and then up to `most` for as long as the total is under `patience_ms`.
struct Repeats {
  int least = 1;
  int most = 1;
  double patience_ms = 0;
};

double ms_since(std::chrono::steady_clock::time_point start);

// The time of each call, in ascending order.
std::vector<double> time_calls(const Repeats& repeats, const std::function<void()>& work);

// Splits the calls into rounds, to be interleaved with those of whatever is compared with them. Other load on a machine
// comes in spells and only adds time, so the figure to keep is the least of the rounds' medians.
std::vector<Repeats> in_rounds(const Repeats& repeats);

}  // namespace tandem
