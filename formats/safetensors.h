// Reads and writes safetensors files, which hold the weights of a Tandem graph.
#pragma once

#include <tandem/tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "formats/files/mapped_file.h"

namespace tandem {

// The one name that a tensor in a safetensors file cannot have.
inline constexpr std::string_view safetensors_metadata = "__metadata__";

class SafetensorsFile {
 public:
  // Maps the file, and checks that every tensor has its own part of it.
  explicit SafetensorsFile(const std::string& path);

  // `name` is for messages.
  SafetensorsFile(MappedFile file, std::string name);

  // A read-only view of the file, or a default-constructed Tensor if there is none of that name.
  Tensor find(const std::string& name) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    std::uint64_t offset;
    std::uint64_t length;
    std::optional<TensorType> packed = {};
  };

  void read_header();
  void refuse_overlaps() const;

  std::string name_;
  MappedFile file_;
  std::unordered_map<std::string, Entry> entries_;
};

// The content of a safetensors file in which every tensor is aligned.
class SafetensorsContent {
 public:
  explicit SafetensorsContent(std::vector<std::pair<std::string, Tensor>> tensors);

  // To be written end to end. They are valid while this object is.
  std::vector<std::string_view> pieces() const;

 private:
  std::vector<std::pair<std::string, Tensor>> tensors_;
  std::string header_;
};

}  // namespace tandem
