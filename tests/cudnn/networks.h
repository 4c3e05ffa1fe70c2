#pragma once

#include "graph/builder.h"

// The convolutional parts of two networks, from their papers' tables, with weights that are all zero. Only the first
// two blocks of a stage are kept, since the others repeat the second.
namespace tandem::test {

GraphBuilder resnet50(std::int64_t batch);
GraphBuilder mobilenet_v2(std::int64_t batch);

}  // namespace tandem::test
