// A temporary file with no name, where source weights wait without taking memory.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/limits.h"
#include "formats/files/mapped_file.h"

namespace tandem {

// Fewer bytes are better kept in memory.
inline constexpr std::size_t least_spilled_bytes = 16 << (10 - limits::scale_down);

// An unnamed temporary file. Nobody can change it, its pages need no memory until they are read, and it goes away
// with its last mapping.
class PrivateFile {
 public:
  // Returns the offset that the bytes will have, which is `lead` past the start of a page. They must stay until
  // `write`.
  std::size_t add(std::string_view bytes, std::size_t lead = 0);

  // Writes it to the first disk with room among TMPDIR, /var/tmp and /tmp, and maps it. Null if there is no such disk,
  // or too little to be worth a file.
  std::shared_ptr<const MappedFile> write() const;

 private:
  std::vector<std::pair<std::size_t, std::string_view>> pieces_;  // With their offsets.
  std::size_t size_ = 0;
};

}  // namespace tandem
