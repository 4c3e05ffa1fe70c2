// Finds the graph, weights and library of a TVM model in its files.
#pragma once

#include <optional>
#include <string>

#include "formats/files/mapped_file.h"
#include "formats/tvm/graph_json.h"
#include "formats/tvm/library_file.h"

namespace tandem::tvm {

// The parts of a model that TVM compiled.
struct Artifacts {
  GraphJson graph;
  Weights weights = {};
  std::optional<LibraryFile> library = {};
};

// Reads a whole model from export_library's .so or tvmc's .tar. Gives nothing for a file of any other kind.
// Refuses one whose name does not show that it holds code.
std::optional<Artifacts> read_package(const MappedFile& file, const std::string& path);

// Throws for the content of a library or an archive.
void refuse_code_in_memory(std::string_view bytes);

// Adds the files that the user named, where the paths are not empty. They take the place of what the model had.
void add_files(Artifacts& artifacts, const std::string& params, const std::string& lib);

}  // namespace tandem::tvm
