// Replaces several files so that a failure leaves all of them as they were.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tandem {

// A kill leaves each one whole, old or new.
// A kill between the end of a write and the end of the commit can also leave hidden files, .tandem-*.tmp.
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
