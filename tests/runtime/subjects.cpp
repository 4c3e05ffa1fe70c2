#include "tests/conformance/subjects.h"

#include "tests/support/harness.h"

namespace tandem::test {

// The CPU, and the sim on real threads and in its awkward orders.
std::vector<Subject> subjects() {
  const DeviceId sim{DeviceType::sim, 0};
  std::vector<Subject> all = {{host_device}, {sim}};
  const std::uint64_t orders = std::stoul(setting("TANDEM_TEST_ORDERS", "8"));
  for (std::uint64_t seed = 0; seed < orders; ++seed)
    all.push_back({sim, {.threads = 1, .sim = {.awkward_seed = seed}}});
  return all;
}

}  // namespace tandem::test
