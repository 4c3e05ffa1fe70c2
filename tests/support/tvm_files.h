#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/support/harness.h"

// Writes TVM's formats, and finds the builds of tests/tvm_library.
namespace tandem::test {

struct TvmEntry {
  Shape shape;
  int storage_id = 0;
  int device = 1;
  std::string dtype = "float32";
};

struct TvmNode {
  std::string name;
  std::string function;     // Empty for an argument. One that ends in _flat gets flatten_data.
  std::vector<int> inputs;  // Entries, counted over all nodes.
  std::vector<TvmEntry> outputs;
};

std::string tvm_graph(const std::vector<TvmNode>& nodes, const std::vector<int>& heads);

using TvmWeights = std::map<std::string, Tensor>;  // Of float32 or int32.
std::string tvm_params(const TvmWeights& weights);

std::string tvm_number(std::uint64_t number);
std::string tvm_text(const std::string& text);

// Records for a library to embed. The kernel is scale_kernel(to, from, factor, count).
std::string tvm_factory(const std::string& graph, const TvmWeights& weights);
std::string tvm_cuda_module(const std::string& code);

// Where the build puts the code that tests load.
std::string tvm_folder();

// The path of the build "llvm", "c" or "system", whose `reverse` multiplies by 2, 3 or 4.
std::string tvm_library(const std::string& build);

// The bytes of the first of those, with these records and its own.
std::string tvm_library_with(const std::vector<std::string>& records);

// An archive of regular files, by name.
std::string tar_of(const std::map<std::string, std::string>& members);

// With the first `from` replaced. Fails the test if there is none.
std::string replaced(std::string text, const std::string& from, const std::string& to);

}  // namespace tandem::test
