#include "formats/files/private_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <initializer_list>

#include "formats/files/file_descriptor.h"

namespace tandem {
namespace {

// A write past the limit would end the process with SIGXFSZ.
bool may_write_file_of(std::size_t size) {
  rlimit limit{};
  return ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

// A file in memory would save none. Half of a disk's room is left to others.
bool is_on_disk_with_room(const FileDescriptor& file, std::size_t size) {
  struct statfs disk{};
  if (::fstatfs(file.number(), &disk) != 0 || disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC) return false;
  return size <= disk.f_bavail * static_cast<std::size_t>(disk.f_bsize) / 2;
}

// In steps, so that little of a mapped source is resident at a time.
bool write_piece(const FileDescriptor& file, std::size_t offset, std::string_view bytes) {
  constexpr std::size_t step = std::size_t{1} << 20;
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, step - offset % step);
    const ssize_t written = ::pwrite(file.number(), part.data(), part.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    release_mapped_pages(part);
    bytes.remove_prefix(written);
    offset += written;
  }
  return true;
}

}  // namespace

std::size_t PrivateFile::add(std::string_view bytes, std::size_t lead) {
  constexpr std::size_t page = 4 << 10;
  const std::size_t offset = (size_ + page - 1) / page * page + lead;
  pieces_.emplace_back(offset, bytes);
  size_ = offset + bytes.size();
  return offset;
}

std::shared_ptr<const MappedFile> PrivateFile::write() const {
  constexpr std::size_t least_size = 1 << (20 - limits::scale_down);
  if (size_ < least_size || !may_write_file_of(size_)) return nullptr;
  for (const char* folder : std::initializer_list<const char*>{::secure_getenv("TMPDIR"), "/var/tmp", "/tmp"}) {
    if (folder == nullptr) continue;
    const FileDescriptor file(::open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (file.number() < 0 || !is_on_disk_with_room(file, size_)) continue;
    ::fallocate(file.number(), 0, 0, static_cast<off_t>(size_));  // Only for speed: the writes find a full disk too.
    if (std::ranges::all_of(pieces_, [&](const auto& piece) { return write_piece(file, piece.first, piece.second); })) {
      return std::make_shared<MappedFile>(file, Backing::private_file);
    }
  }
  return nullptr;
}

}  // namespace tandem
