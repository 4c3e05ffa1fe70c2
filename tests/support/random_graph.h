#pragma once

#include <random>
#include <vector>

#include "graph/builder.h"

namespace tandem::test {

struct RandomGraph {
  GraphBuilder file;  // Its nodes are in dependency order, and have no pins or storage ids.
  std::vector<Tensor> inputs;
};

// A small float32 graph whose values stay moderate. Its Copy nodes name some of `devices`.
RandomGraph random_graph(std::mt19937& random, const std::vector<DeviceId>& devices);

// Whether the outputs of this operator may lie in the memory of its first input.
bool is_alias(const std::string& op);

}  // namespace tandem::test
