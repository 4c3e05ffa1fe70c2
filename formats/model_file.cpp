#include "formats/model_file.h"

#include <filesystem>

#include "formats/file_transaction.h"
#include "formats/graph_file.h"
#include "formats/onnx/onnx.h"
#include "formats/safetensors.h"
#include "formats/unicode.h"

namespace tandem {
namespace {

constexpr std::string_view hex_digits = "0123456789abcdef";
constexpr std::size_t hash_length = 16;

std::variant<GraphBuilder, tvm::Artifacts> read_model(const std::string& path) {
  const MappedFile file(path);
  if (std::optional<tvm::Artifacts> package = tvm::read_package(file, path)) return std::move(*package);
  refuse_other_content(file.bytes(), "a model");
  if (!looks_like_text(file.bytes())) return read_onnx_model(path);
  const std::unique_ptr<const Json> json = Json::parse(file.bytes());
  if (tvm::is_graph(*json)) return tvm::Artifacts{tvm::read_graph(*json)};
  return read_graph_file(*json, path);
}

std::string hash_of(const std::vector<std::string_view>& pieces) {
  const std::hash<std::string_view> hash;
  std::string hashes;
  for (const std::string_view piece : pieces) hashes += little_endian(hash(piece), sizeof(std::size_t));
  std::string text;
  for (std::size_t rest = hash(hashes); text.size() < hash_length; rest /= 16) text += hex_digits[rest % 16];
  return text;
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

std::variant<Graph, tvm::Artifacts> load_model_file(const std::string& path) {
  const auto source = [&] { return printable(path); };
  auto model = located(source, [&] { return read_model(path); });
  if (auto* artifacts = std::get_if<tvm::Artifacts>(&model)) return std::move(*artifacts);
  auto& file = std::get<GraphBuilder>(model);
  file.source = source();
  return file.build();
}

Graph load_graph(const std::string& path) {
  auto model = load_model_file(path);
  if (auto* graph = std::get_if<Graph>(&model)) return std::move(*graph);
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
  located([&] { return printable(path); }, [&] { refuse_to_replace_data(path); });

  FileTransaction files;
  if (!name.empty()) files.write(path_beside(path, name), weights.pieces());
  files.write(path, {text});
  files.commit();
}

}  // namespace tandem
