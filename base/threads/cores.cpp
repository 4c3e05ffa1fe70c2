#include "base/threads/cores.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <sstream>
#include <vector>

namespace tandem {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

bool lists_cpu(const std::string& controllers) { return std::ranges::count(split(controllers, ','), "cpu") > 0; }

// "max" in version 2, and -1 in version 1, mean no quota.
double quota_in(const std::string& folder, bool version2) {
  double quota = 0;
  double period = 0;
  if (version2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : unlimited;
}

// The process's cgroup, from lines of "ID:CONTROLLERS:PATH".
std::string own_cgroup(const std::string& root, bool version2) {
  for (const std::string& line : lines_of(root + "/proc/self/cgroup")) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() >= 3 && (version2 ? fields[1].empty() : lists_cpu(fields[1]))) {
      return line.substr(fields[0].size() + fields[1].size() + 2);
    }
  }
  return "/";
}

// A mount shows the hierarchy from `top` down, which in a container is often the process's own cgroup.
double tightest_quota(std::string folder, const std::string& top, const std::string& cgroup, bool version2) {
  double tightest = quota_in(folder, version2);
  if (top != "/" && !cgroup.starts_with(top + "/")) return tightest;
  for (const std::string& name : split(cgroup.substr(top.size()), '/')) {
    folder += "/" + name;
    tightest = std::min(tightest, quota_in(folder, version2));
  }
  return tightest;
}

}  // namespace

std::optional<int> cgroup_core_limit(const std::string& root) {
  double cores = unlimited;
  for (const std::string& line : lines_of(root + "/proc/self/mountinfo")) {
    // ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS
    const std::vector<std::string> fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool version2 = type == "cgroup2";
    if (!version2 && !(type == "cgroup" && lists_cpu(fields.back()))) continue;
    cores = std::min(cores, tightest_quota(root + fields[4], fields[3], own_cgroup(root, version2), version2));
  }
  if (cores >= std::numeric_limits<int>::max()) return std::nullopt;
  return static_cast<int>(std::ceil(cores));
}

int usable_cores() {
  cpu_set_t cores;
  // The call fails on a machine with more processors than the set has room for.
  const int allowed = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : most_threads;
  static const std::optional<int> quota = cgroup_core_limit();
  return std::max(1, std::min(allowed, quota.value_or(allowed)));
}

}  // namespace tandem
