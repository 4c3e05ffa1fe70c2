// Reads the JSON of TVM's graph executor.
#pragma once

#include <tandem/tensor.h>

#include <optional>
#include <string>
#include <vector>

namespace tandem {
class Json;
}

namespace tandem::tvm {

// The graph executor's JSON, of any version. Its lists agree, and each node reads only entries of earlier ones.
struct GraphJson {
  // One tensor.
  struct Entry {
    int node = 0;
    TensorType type = {};
    std::int64_t storage_id = 0;
    std::optional<DeviceType> device = {};  // Set for all entries or for none.
  };

  struct Node {
    std::string name;           // Made unique.
    std::string function = {};  // Empty for an argument: an input or a weight.
    bool flattens = false;      // The function takes each tensor with rank 1.
    std::vector<int> inputs = {};
    std::vector<int> outputs = {};

    bool is_argument() const { return function.empty(); }
    bool is_copy() const { return function == "__copy"; }
    bool is_view() const { return function == "__nop"; }
    bool calls_library() const { return !is_argument() && !is_copy() && !is_view(); }
  };

  std::vector<Node> nodes;
  std::vector<Entry> entries;
  std::vector<int> heads;
};

// Whether TVM or one of its forerunners wrote this document.
bool is_graph(const Json& document);

GraphJson read_graph(const Json& document);

}  // namespace tandem::tvm
