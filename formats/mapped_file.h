#pragma once

#include <tandem/error.h>
#include <tandem/tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tandem {

// The bytes of a file, mapped read-only. Copies share the mapping. Errors leave it to the caller to name the file.
class MappedFile {
 public:
  // Refuses what is not a regular file, and a Git LFS pointer.
  explicit MappedFile(const std::string& path);

  // Stands for a file with these bytes, which must outlive it. Its tensors are copies.
  static MappedFile borrow(std::string_view bytes);

  std::string_view bytes() const { return bytes_; }

  // Throws unless the file has these bytes.
  std::string_view slice(std::uint64_t offset, std::uint64_t length) const;

  // The little-endian elements in a slice, which keep the mapping alive and must not be written to.
  Tensor tensor(const TensorType& type, std::uint64_t offset, std::uint64_t length) const;

 private:
  MappedFile() = default;

  std::shared_ptr<const void> mapping_;
  std::string_view bytes_;
};

// Lets go of the memory under a tensor that lies in a mapped file. It is read again if it is needed.
void release_mapped_pages(const Tensor& tensor);

// Wraps exactly the little-endian elements of `type`. Copies them only if they have no owner or cannot be used as they
// are: misaligned, or booleans other than 0 and 1.
Tensor tensor_from_bytes(const TensorType& type, std::string_view bytes, std::shared_ptr<const void> owner = {});

// The elements of a tensor, which must be on the host.
std::string_view bytes_of(const Tensor& tensor);

std::uint64_t read_little_endian(std::string_view bytes);
std::string little_endian(std::uint64_t number, std::size_t size);

// Throws for an empty file, or one that is plainly of another kind than `wanted`, such as "a model".
void refuse_other_content(std::string_view bytes, std::string_view wanted);

// The path of a file that a model names. The name must stay within the model's folder; symbolic links are followed,
// because download caches are made of them.
std::string path_beside(const std::string& model_path, const std::string& name);

// The failure that errno describes, for an action such as "read".
Error system_failure(std::string_view action, std::string mend);

}  // namespace tandem
