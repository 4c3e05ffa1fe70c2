// The time of each step of a run, as a table or a Perfetto trace.
#pragma once

#include <tandem/device_id.h>

#include <cstddef>
#include <string>
#include <vector>

namespace tandem {

// A kernel or a copy, timed by itself: it began after the step before it had ended.
struct ProfiledStep {
  std::vector<std::string> nodes;  // Those that a kernel computes, or the value that is copied. None for a reorder.
  std::string op;                  // Of the first node.
  std::string kernel;
  DeviceId device;
  double ms = 0;          // The median over the runs.
  double operations = 0;  // A multiplication and an addition count as two, however the kernel goes about them.
  std::size_t bytes = 0;  // Of its operands and results.

  std::string name() const { return nodes.empty() ? kernel : nodes.front(); }
  double gigaflops() const { return ms > 0 ? operations / ms / 1e6 : 0; }
  double gigabytes_per_s() const { return ms > 0 ? static_cast<double>(bytes) / ms / 1e6 : 0; }
};

using Profile = std::vector<ProfiledStep>;

std::string to_text(const Profile& profile);

// In the Trace Event format, which Perfetto opens, with one track for each device.
std::string to_trace(const Profile& profile);

}  // namespace tandem
