#pragma once

#include <tandem/options.h>

#include <string>
#include <vector>

#include "graph/builder.h"
#include "runtime/execute/program.h"

namespace tandem::test {

// A random graph with a random placement. Odd seeds have valid storage ids, and a quarter of the seeds do not fuse.
struct RandomCase {
  GraphBuilder file;
  Options options;  // With an awkward seed.
  std::vector<Tensor> inputs;

  RandomCase(unsigned seed, const std::vector<DeviceId>& devices);

  std::string describe() const;

  // Requires that pins hold, that no value is copied twice to one device, and that two runs with different inputs
  // leave those alone and match the unfused run on the CPU.
  void check(double tolerance = 1e-4) const;
  void check(const std::shared_ptr<const Program>& program, double tolerance = 1e-4) const;  // Made from `file`.
};

}  // namespace tandem::test
