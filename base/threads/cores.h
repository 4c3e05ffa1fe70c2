// How many cores this process may use, under its affinity mask and its cgroup's quota.
#pragma once

#include <optional>
#include <string>

namespace tandem {

inline constexpr int most_threads = 1024;

// The tightest CPU quota on this process's cgroups and their ancestors, in cores, rounded up.
// `root` is put in front of /proc and of the mount points that it lists.
std::optional<int> cgroup_core_limit(const std::string& root = "");

// The cores that affinity and cgroup limits allow.
int usable_cores();

}  // namespace tandem
