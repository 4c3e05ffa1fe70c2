#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "tests/support/harness.h"

namespace tandem::test {

// Counts the places where something could fail, on any thread, and picks one.
class Tripwire {
 public:
  void arm(int place) { left_ = place; }
  void disarm() { left_ = -1; }
  bool trips() { return left_-- == 0; }
  bool has_tripped() const { return left_ < 0; }

 private:
  std::atomic<int> left_ = -1;
};

// Devices whose allocations, copies and launches fail where a Tripwire says.
struct FaultyMachine {
  DeviceId first;
  DeviceId second;
  std::function<std::shared_ptr<const Program>(const Graph&, const Options&)> load;
  std::function<long()> live_objects;
};

// Takes a model with two stages and streamed weights through its life, once for each place where that can fail. Every
// failure must be an Error, after which the same call succeeds; every answer must be right, and nothing may be left.
// Returns the number of places.
int sweep_faults(const FaultyMachine& machine, Tripwire& tripwire, Options options, bool pooled);

}  // namespace tandem::test
