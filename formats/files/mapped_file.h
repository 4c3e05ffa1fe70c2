// Read-only memory mapping of files.
#pragma once

#include <tandem/error.h>
#include <tandem/tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tandem {

class FileDescriptor;

// Where bytes lie. Nobody else can change a private file. Discarded bytes read as zeros, and mean nothing.
enum class Backing { memory, users_file, private_file, discarded };

// The bytes of a file, mapped read-only. Copies share the mapping. Errors leave it to the caller to name the file.
// The bytes change when the file does, so nothing that outlives a load may point into a file of the user's.
class MappedFile {
 public:
  // Refuses what is not a regular file, and what a failed download leaves.
  explicit MappedFile(const std::string& path);

  // Maps an open file, whatever it holds.
  MappedFile(const FileDescriptor& file, Backing backing);

  // Stands for a file with these bytes, which must outlive it. Its tensors are copies.
  static MappedFile borrow(std::string_view bytes);

  // Stands for this many bytes that were discarded. It takes no memory.
  static MappedFile discarded(std::size_t size);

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

Backing backing_of(std::string_view bytes);

// Lets go of the memory under bytes that lie in a mapped file. They are read again if they are needed.
void release_mapped_pages(std::string_view bytes);

// The tensor, or a copy if it lies in a file of the user's.
Tensor detached(const Tensor& tensor);

// The failure that errno describes, for an action such as "read".
Error system_failure(std::string_view action, std::string mend);

}  // namespace tandem
