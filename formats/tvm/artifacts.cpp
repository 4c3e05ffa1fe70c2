#include "formats/tvm/artifacts.h"

#include <charconv>

#include "formats/json.h"

namespace tandem::tvm {
namespace {

constexpr std::size_t tar_block = 512;

Bytes whole(const MappedFile& file) { return {file.bytes(), std::make_shared<MappedFile>(file)}; }

bool is_tar(std::string_view bytes) { return bytes.size() >= tar_block && bytes.substr(257).starts_with("ustar"); }

// The names that matter here are short, so the extensions for long ones are passed over.
std::map<std::string, Bytes> members_of(const Bytes& tar) {
  std::map<std::string, Bytes> members;
  for (std::size_t offset = 0; offset < tar.view.size() && tar.view[offset] != '\0';) {
    const std::string_view header = tar.slice(offset, tar_block).view;
    std::string_view name = header.substr(0, std::min<std::size_t>(header.find('\0'), 100));
    if (name.starts_with("./")) name.remove_prefix(2);
    std::uint64_t size = 0;
    if (std::from_chars(&header[124], &header[136], size, 8).ec != std::errc{}) {
      throw Error({.cause = concat("the member ", quote(name), " has no valid size"), .mend = "download it again"});
    }
    const Bytes content = tar.slice(offset + tar_block, size);
    if (header[156] == '0' || header[156] == '\0') members.insert_or_assign(std::string(name), content);
    offset += tar_block + (size + tar_block - 1) / tar_block * tar_block;
  }
  return members;
}

Error not_runnable(std::string cause, std::string mend) {
  return Error({.code = ErrorCode::unsupported, .cause = std::move(cause), .mend = std::move(mend)});
}

void refuse_other_archives(const std::map<std::string, Bytes>& members, const std::string& path) {
  if (members.contains("mod.tar")) {
    throw not_runnable("its objects, in mod.tar, are not yet linked",
                       concat("unpack it; ", unlinked_archive("mod.tar").mend(),
                              "; then give mod.json with --params mod.params --lib model.so"));
  }
  if (members.contains("lib0.o") || members.contains("lib.o")) {
    throw not_runnable("its objects are not yet linked", unlinked_archive(path).mend());
  }
  if (members.contains("lib.so") || members.contains("lib.tar")) {
    throw not_runnable("it is a model for the Relay virtual machine", "compile it for the graph executor");
  }
  if (members.contains("model.json")) throw not_runnable("it is not compiled", "run tvmc compile on it");
  if (members.contains("metadata.json")) {
    throw not_runnable("it is in the Model Library Format, whose code is not yet linked",
                       "unpack it, build codegen/host into a shared library, and give the graph in executor-config "
                       "with --params and --lib");
  }
  throw not_runnable("the archive lacks mod.json, mod.params or mod.so", "give the package that tvmc compile wrote");
}

Artifacts read_tvmc_package(const Bytes& tar, const std::string& path) {
  const std::map<std::string, Bytes> members = members_of(tar);
  if (!members.contains("mod.json") || !members.contains("mod.params") || !members.contains("mod.so")) {
    refuse_other_archives(members, path);
  }
  const auto member = [&](const std::string& name, const auto& read) {
    return located([&] { return name; }, [&] { return read(members.at(name)); });
  };
  return {member("mod.json", [](const Bytes& json) { return read_graph(*Json::parse(json.view)); }),
          member("mod.params", read_params),
          member("mod.so", [](const Bytes& library) { return LibraryFile(library, "mod.so"); })};
}

Artifacts read_single_file(const Bytes& bytes, const std::string& path) {
  LibraryFile library(bytes, path);
  const Embedded& embedded = library.embedded();
  if (embedded.graph.empty()) {
    if (embedded.refusal) throw Error(*embedded.refusal);
    throw not_runnable("the library holds no graph", "give the graph's JSON as the model, and this file with --lib");
  }
  return {located([] { return "its graph"; }, [&] { return read_graph(*Json::parse(embedded.graph)); }),
          embedded.weights, library};
}

}  // namespace

std::optional<Artifacts> read_package(const MappedFile& file, const std::string& path) {
  if (is_gzip(file.bytes()) && path.ends_with(".tar")) throw unlinked_archive(path);
  const bool is_library = LibraryFile::is_elf(file.bytes());
  if (!is_library && !is_tar(file.bytes())) return std::nullopt;
  if (!path.ends_with(".so") && !path.ends_with(".tar")) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("it is ", is_library ? "a library" : "an archive",
                                 ", but code is loaded only from a model whose name ends in .so or .tar"),
                 .mend = "if you trust it, rename it"});
  }
  return is_library ? read_single_file(whole(file), path) : read_tvmc_package(whole(file), path);
}

void refuse_code_in_memory(std::string_view bytes) {
  if (!LibraryFile::is_elf(bytes) && !is_tar(bytes)) return;
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = "it is a library or an archive, but code is never loaded from memory",
               .mend = "if you trust it, load it from a file whose name ends in .so or .tar"});
}

void add_files(Artifacts& artifacts, const std::string& params, const std::string& lib) {
  if (!lib.empty()) {
    located([&] { return printable(lib); }, [&] { artifacts.library.emplace(whole(MappedFile(lib)), lib); });
    if (artifacts.weights.empty()) artifacts.weights = artifacts.library->embedded().weights;
  }
  if (params.empty()) return;
  artifacts.weights =
      located([&] { return printable(params); }, [&] { return read_params(whole(MappedFile(params))); });
}

}  // namespace tandem::tvm
