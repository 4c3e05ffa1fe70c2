#include "tests/support/tvm_files.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdio>

#include "formats/files/raw_bytes.h"
#include "formats/json.h"

namespace tandem::test {
namespace {

std::string tvm_dtype(int kind, int bits) { return little_endian(kind | bits << 8 | 1 << 16, 4); }

std::string tvm_names(const TvmWeights& weights) {
  std::string bytes = tvm_number(weights.size());
  for (const auto& [name, tensor] : weights) bytes += tvm_text(name);
  return bytes;
}

std::string tvm_tensors(const TvmWeights& weights) {
  std::string bytes;
  for (const auto& [name, tensor] : weights) {
    bytes += tvm_number(0xDD5E40F096B4A13F) + tvm_number(0) + tvm_number(1) + little_endian(tensor.shape().size(), 4) +
             tvm_dtype(is_floating(tensor.dtype()) ? 2 : 0, 32);
    for (const std::int64_t size : tensor.shape()) bytes += tvm_number(size);
    bytes += tvm_text(std::string(bytes_of(tensor)));
  }
  return bytes;
}

}  // namespace

std::string tvm_graph(const std::vector<TvmNode>& nodes, const std::vector<int>& heads) {
  std::vector<TvmEntry> entries;
  std::vector<std::string> references;
  Ints rows{0};
  Ints arguments;
  for (int index = 0; index < std::ssize(nodes); ++index) {
    if (nodes[index].function.empty()) arguments.push_back(index);
    for (const TvmEntry& entry : nodes[index].outputs) {
      references.push_back(json_list(Ints{index, std::ssize(entries) - rows.back(), 0}));
      entries.push_back(entry);
    }
    rows.push_back(std::ssize(entries));
  }
  const auto refer = [&](int entry) { return references.at(entry); };
  const auto spell = [&](const TvmNode& node) {
    const std::string common = concat(R"("name": ")", node.name, R"(", "inputs": )", json_list(node.inputs, refer));
    if (node.function.empty()) return concat(R"({"op": "null", )", common, '}');
    return concat(R"({"op": "tvm_op", )", common, R"(, "attrs": {"func_name": ")", node.function,
                  R"(", "num_inputs": ")", node.inputs.size(), R"(", "num_outputs": ")", node.outputs.size(),
                  R"(", "flatten_data": ")", node.function.ends_with("_flat") ? 1 : 0, R"("}})");
  };
  return concat(
      R"({"nodes": )", json_list(nodes, spell), R"(, "arg_nodes": )", json_list(arguments), R"(, "heads": )",
      json_list(heads, refer), R"(, "node_row_ptr": )", json_list(rows), R"(, "attrs": {"shape": ["list_shape", )",
      json_list(entries, [](auto& it) { return json_list(it.shape); }), R"(], "dltype": ["list_str", )",
      json_list(entries, [](auto& it) { return json_string(it.dtype); }), R"(], "storage_id": ["list_int", )",
      json_list(entries, [](auto& it) { return concat(it.storage_id); }), R"(], "device_index": ["list_int", )",
      json_list(entries, [](auto& it) { return concat(it.device); }), "]}}");
}

std::string tvm_number(std::uint64_t number) { return little_endian(number, 8); }
std::string tvm_text(const std::string& text) { return tvm_number(text.size()) + text; }

std::string tvm_params(const TvmWeights& weights) {
  return tvm_number(0xF7E58D4F05049CB7) + tvm_number(0) + tvm_names(weights) + tvm_number(weights.size()) +
         tvm_tensors(weights);
}

std::string tvm_factory(const std::string& graph, const TvmWeights& weights) {
  return tvm_text("GraphExecutorFactory") + tvm_text(graph) + tvm_number(weights.size()) + tvm_names(weights) +
         tvm_tensors(weights) + tvm_text("default");
}

std::string tvm_cuda_module(const std::string& code) {
  return tvm_text("cuda") + tvm_text("ptx") + tvm_number(1) + tvm_text("scale_kernel") + tvm_text("") + tvm_number(4) +
         tvm_dtype(3, 64) + tvm_dtype(3, 64) + tvm_dtype(2, 32) + tvm_dtype(0, 32) + tvm_number(3) +
         tvm_text("threadIdx.y") + tvm_text("blockIdx.x") + tvm_text("tir.use_dyn_shared_memory") + tvm_text(code);
}

std::string tvm_folder() { return setting("TANDEM_TVM_LIBRARIES", TANDEM_TVM_LIBRARIES); }
std::string tvm_library(const std::string& build) { return concat(tvm_folder(), "/libtvm_", build, ".so"); }

std::string tvm_library_with(const std::vector<std::string>& records) {
  const std::string blob = tvm_text(tvm_number(records.size() + 1) + join(records, "") + tvm_text("_lib"));
  REQUIRE(blob.size() <= 4096);
  std::string library = read_text(tvm_library("llvm"));
  return library.replace(library.find("room for modules") - 16, blob.size(), blob);
}

std::string tar_of(const std::map<std::string, std::string>& members) {
  std::string tar;
  for (const auto& [name, content] : members) {
    std::string header(512, '\0');
    header.replace(0, name.size(), name).replace(257, 5, "ustar")[156] = '0';
    std::snprintf(&header[124], 12, "%011o", static_cast<unsigned>(content.size()));
    tar += header + content + std::string((512 - content.size() % 512) % 512, '\0');
  }
  return tar + std::string(1024, '\0');
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  INFO(from);
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace tandem::test
