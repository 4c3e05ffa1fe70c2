// Replaces several files so that a failure leaves all of them as they were.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tandem {

// If the process is killed, each file is whole, old or new, but hidden files named .tandem-*.tmp may remain.
// A file that is replaced stays valid for those who have it mapped.
class FileTransaction {
 public:
  FileTransaction() = default;
  FileTransaction(const FileTransaction&) = delete;
  FileTransaction& operator=(const FileTransaction&) = delete;
  ~FileTransaction();  // Discards what was not committed.

  // Writes the pieces, end to end, to a temporary file beside `path`, which must be new or a regular file.
  void write(const std::string& path, const std::vector<std::string_view>& pieces);

  // Gives the files their names, in the order in which they were written.
  void commit();

 private:
  struct Entry {
    std::string path;
    std::string temporary;
    std::string previous = {};  // A second name for the file that is being replaced.
    bool is_new = false;
  };

  void roll_back(std::size_t count);
  void discard() noexcept;

  std::vector<Entry> entries_;
};

// A transaction of one file.
void write_file(const std::string& path, std::string_view content);

}  // namespace tandem
