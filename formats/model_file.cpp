#include "formats/model_file.h"

#include <array>
#include <charconv>
#include <filesystem>

#include "formats/files/file_kinds.h"
#include "formats/files/file_transaction.h"
#include "formats/files/model_folder.h"
#include "formats/files/raw_bytes.h"
#include "formats/graph_file.h"
#include "formats/onnx/onnx.h"
#include "formats/safetensors.h"

namespace tandem {
namespace {

using namespace std::string_view_literals;

tvm::Artifacts read_tvm_graph(const Json& json, const ModelSource& source) {
  tvm::Artifacts artifacts{tvm::read_graph(json)};
  if (source.memory && !source.memory->weights.empty()) {
    artifacts.weights =
        located([] { return "its weights"; }, [&] { return tvm::read_params({source.memory->weights}); });
  }
  return artifacts;
}

std::variant<GraphBuilder, tvm::Artifacts> read_by_content(const ModelSource& source) {
  const MappedFile file = source.memory ? MappedFile::borrow(source.memory->model) : MappedFile(source.path);
  if (source.memory) tvm::refuse_code_in_memory(file.bytes());
  if (std::optional<tvm::Artifacts> package = tvm::read_package(file, source.path)) return std::move(*package);
  refuse_other_content(file.bytes(), "a model");
  // A bracket, a comment, a blank or a byte-order mark. None of them is a field of ONNX's ModelProto.
  constexpr auto first_bytes_of_json = "{[/ \t\r\n\0\xef\xfe\xff"sv;
  if (file.bytes().find_first_of(first_bytes_of_json) != 0) return read_onnx_model(source);
  const std::unique_ptr<const Json> json = Json::parse(file.bytes());
  if (tvm::is_graph(*json)) return read_tvm_graph(*json, source);
  return read_graph_file(*json, source);
}

std::string hash_of(const std::vector<std::string_view>& pieces) {
  const std::hash<std::string_view> hash;
  std::string hashes;
  for (const std::string_view piece : pieces) hashes += little_endian(hash(piece), sizeof(std::size_t));
  std::array<char, 16> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), hash(hashes), 16).ptr};
}

std::string file_name(const std::string& path) { return std::filesystem::path(path).filename(); }

// Other weights get another name, so the old graph and any copy of it keep theirs.
std::string weights_name(const std::string& path, std::string_view hash) {
  return concat(file_name(path), '.', hash, ".safetensors");
}

// A slip in a file's name must not cost anyone their weights.
void refuse_to_replace_data(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored) || std::filesystem::is_empty(path, ignored)) return;
  try {
    Json::parse(MappedFile(path).bytes());
  } catch (const Error&) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = "the graph would replace a file that is not JSON",
                 .mend = "save it under another name, or remove that file"});
  }
}

}  // namespace

std::variant<GraphBuilder, tvm::Artifacts> read_model(const ModelSource& source) {
  auto model = located([&] { return source.name(); }, [&] { return read_by_content(source); });
  if (auto* file = std::get_if<GraphBuilder>(&model)) file->source = source.name();
  return model;
}

Graph load_graph(const std::string& path) {
  const auto model = read_model({.path = path});
  if (const auto* file = std::get_if<GraphBuilder>(&model)) return file->build();
  throw Error({.code = ErrorCode::unsupported,
               .where = printable(path),
               .cause = "a TVM model can be neither checked nor compiled: its nodes are machine code, and its files do "
                        "not say what they compute",
               .mend = "use plan, run or bench with it; for check or compile, export the original network to ONNX"});
}

void save_graph(const Graph& graph, const std::string& path) {
  const auto source = [&] { return graph.source; };
  const auto tensors = weights_of(graph);
  const SafetensorsContent weights = located(source, [&] { return SafetensorsContent(tensors); });
  const std::string name = tensors.empty() ? "" : weights_name(path, hash_of(weights.pieces()));
  const std::string text = located(source, [&] { return graph_file_text(graph, name); });
  located([&] { return printable(path); },
          [&] {
            require_json_within_limits(text);
            refuse_to_replace_data(path);
          });

  FileTransaction files;
  if (!name.empty()) files.write(path_beside(path, name), weights.pieces());
  files.write(path, {text});
  files.commit();
}

}  // namespace tandem
