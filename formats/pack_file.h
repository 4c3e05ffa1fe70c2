// Reads and writes packs: named blocks of bytes with their digests, in a safetensors file beside a model.
#pragma once

#include <tandem/tensor.h>

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "formats/safetensors.h"

namespace tandem {

std::string pack_path(const std::string& model_path);

class PackFile {
 public:
  // Maps the file. Throws if it is no pack, or is truncated.
  explicit PackFile(const std::string& path);

  const std::string& maker() const { return maker_; }

  // Copies a block. False if there is none of that name and size, or if it is damaged.
  bool read(const std::string& name, std::span<std::byte> to) const;

 private:
  SafetensorsFile file_;
  std::string maker_;
};

// `maker` says who can use the blocks, which are lists of uint8. After a failure, `path` is as it was.
void write_pack_file(const std::string& path, const std::string& maker, const std::map<std::string, Tensor>& blocks);

}  // namespace tandem
