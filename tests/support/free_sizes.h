// Models whose sizes are free.
#pragma once

#include <tandem/options.h>

#include <random>
#include <vector>

#include "graph/builder.h"

namespace tandem::test {

// Runs a random graph of x[b,n,8] and y[b,m,8], split at random, on a random sequence of shapes. Requires the results
// of plans that are made for each shape alone. Returns the share of its runs that needed a new plan.
double check_random_shapes(unsigned seed, const std::vector<DeviceId>& devices, Precision precision = Precision::fp32);

// Attention layers over x[batch,new,32], as PyTorch exports them, with 4 heads of queries and `key_heads` of keys.
// With a cache, each layer also takes keyN and valueN of [batch,key_heads,past,8], gives them back longer, and is
// causal.
GraphBuilder transformer(int layers, std::int64_t key_heads, bool has_cache);

std::vector<Tensor> transformer_inputs(const GraphBuilder& model, std::int64_t batch, std::int64_t fresh,
                                       std::int64_t past, std::mt19937& random);

// The results of a plan that is made for these inputs alone.
std::vector<Tensor> run_fixed(const GraphBuilder& file, Options options, const std::vector<Tensor>& inputs);

}  // namespace tandem::test
