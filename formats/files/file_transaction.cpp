#include "formats/files/file_transaction.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <random>

#include "base/text.h"
#include "formats/files/mapped_file.h"

namespace tandem {
namespace {

Error write_failure(const std::string& path) {
  const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  return system_failure("write", full ? "free some space, or write to another disk"
                                      : "check that its folder exists and that you may write there")
      .within(printable(path));
}

std::filesystem::path folder_of(const std::string& path) { return std::filesystem::path(path).parent_path() / "."; }

std::string temporary_beside(const std::string& path) {
  std::random_device random;
  return folder_of(path) / concat(".tandem-", random(), '-', random(), ".tmp");
}

// Renaming over anything else would destroy the link or the device, not write to it.
void require_regular(const std::string& path, mode_t mode) {
  if (S_ISREG(mode)) return;
  const char* other = S_ISLNK(mode) ? "a symbolic link" : "a pipe or a device";
  throw Error({.code = ErrorCode::io,
               .where = printable(path),
               .cause = concat("cannot write it: it is ", S_ISDIR(mode) ? "a directory" : other),
               .mend = "name a regular file, or one that does not exist yet"});
}

// Keeps renames in order across a power cut, on the file systems that can.
void sync_folder_of(const std::string& path) {
  const int folder = ::open(folder_of(path).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  ::fsync(folder);
  ::close(folder);
}

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

using File = std::unique_ptr<std::FILE, CloseFile>;

// A file with no name yet, which a kill cannot leave behind. Null where the system could not make one.
File open_nameless_beside(const std::string& path) {
  const int number = ::open(folder_of(path).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  if (number < 0) return {};
  File file(::fdopen(number, "wb"));
  if (!file) ::close(number);
  return file;
}

bool give_name(const File& file, const std::string& name) {
  const std::string open_file = concat("/proc/self/fd/", ::fileno(file.get()));
  return ::linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void write_through(const File& file, const std::vector<std::string_view>& pieces, const std::string& path) {
  for (const std::string_view piece : pieces) {
    if (!piece.empty() && std::fwrite(piece.data(), piece.size(), 1, file.get()) != 1) throw write_failure(path);
  }
  if (std::fflush(file.get()) != 0 || ::fsync(::fileno(file.get())) != 0) throw write_failure(path);
}

}  // namespace

FileTransaction::~FileTransaction() { discard(); }

void FileTransaction::write(const std::string& path, const std::vector<std::string_view>& pieces) {
  struct stat status{};
  const bool exists = ::lstat(path.c_str(), &status) == 0;
  if (exists) require_regular(path, status.st_mode);

  const std::string temporary = temporary_beside(path);
  const auto fill = [&](const File& file) {
    if (!file) throw write_failure(path);
    if (exists) ::fchmod(::fileno(file.get()), status.st_mode & ACCESSPERMS);
    write_through(file, pieces, path);
  };
  try {
    const File nameless = open_nameless_beside(path);
    if (nameless) fill(nameless);
    if (!nameless || !give_name(nameless, temporary)) fill(File(std::fopen(temporary.c_str(), "wbxe")));
    entries_.push_back({.path = path, .temporary = temporary});
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

void FileTransaction::commit() {
  std::size_t done = 0;
  try {
    for (Entry& entry : entries_) {
      entry.previous = temporary_beside(entry.path);
      entry.is_new = ::link(entry.path.c_str(), entry.previous.c_str()) != 0 && errno == ENOENT;
      if (std::rename(entry.temporary.c_str(), entry.path.c_str()) != 0) throw write_failure(entry.path);
      ++done;
      sync_folder_of(entry.path);
    }
  } catch (...) {
    roll_back(done);
    throw;
  }
  discard();
}

// On a file system without hard links, a file that was already replaced keeps its new content.
void FileTransaction::roll_back(std::size_t count) {
  while (count > 0) {
    const Entry& entry = entries_[--count];
    if (entry.is_new) {
      ::unlink(entry.path.c_str());
    } else {
      std::rename(entry.previous.c_str(), entry.path.c_str());
    }
  }
  discard();
}

void FileTransaction::discard() noexcept {
  for (const Entry& entry : entries_) {
    ::unlink(entry.temporary.c_str());
    ::unlink(entry.previous.c_str());
  }
  entries_.clear();
}

void write_file(const std::string& path, std::string_view content) {
  FileTransaction files;
  files.write(path, {content});
  files.commit();
}

}  // namespace tandem
