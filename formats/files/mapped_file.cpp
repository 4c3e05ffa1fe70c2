#include "formats/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
#include <new>
#include <system_error>

#include "base/limits.h"
#include "base/text.h"
#include "formats/files/file_descriptor.h"
#include "formats/files/file_kinds.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

// Without O_NONBLOCK, opening a pipe would wait for a writer.
FileDescriptor open_to_read(const std::string& path) {
  const int number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (number < 0) throw system_failure("read", "check the path and its permissions");
  return FileDescriptor(number);
}

std::size_t regular_file_size(const FileDescriptor& file) {
  struct stat status{};
  if (::fstat(file.number(), &status) != 0) throw system_failure("read", "check the path and its permissions");
  if (S_ISREG(status.st_mode)) return static_cast<std::size_t>(status.st_size);
  if (S_ISDIR(status.st_mode)) {
    throw Error({.code = ErrorCode::io, .cause = "it is a directory, not a file", .mend = "name a file inside it"});
  }
  throw Error({.code = ErrorCode::io,
               .cause = "it is a pipe or a device, not a file",
               .mend = "save its content to a file, and name that"});
}

struct Mapping {
  std::string_view bytes = {};
  Backing backing = Backing::memory;
};

// Every live mapping. Only their pages can be dropped without loss.
struct Mappings {
  std::mutex mutex;
  std::map<const void*, Mapping> by_address;
};

const std::shared_ptr<Mappings>& live_mappings() {
  static const auto mappings = std::make_shared<Mappings>();
  return mappings;
}

std::shared_ptr<const void> own_mapping(void* address, std::size_t size, Backing backing) {
  const std::shared_ptr<Mappings>& live = live_mappings();
  std::shared_ptr<void> owner(address, [live, size](void* mapped) {
    const std::scoped_lock lock(live->mutex);
    live->by_address.erase(mapped);
    ::munmap(mapped, size);
  });
  const std::scoped_lock lock(live->mutex);
  live->by_address[address] = {{static_cast<const char*>(address), size}, backing};
  return owner;
}

// The mapping that holds the bytes, and so stays while they do. Empty if there is none.
Mapping mapping_around(std::string_view bytes) {
  Mappings& live = *live_mappings();
  const std::scoped_lock lock(live.mutex);
  const auto after = live.by_address.upper_bound(bytes.data());
  if (bytes.empty() || after == live.by_address.begin()) return {};
  const Mapping& before = std::prev(after)->second;
  return std::less()(bytes.begin(), before.bytes.end()) ? before : Mapping();
}

}  // namespace

MappedFile::MappedFile(const std::string& path) : MappedFile(open_to_read(path), Backing::users_file) {
  refuse_failed_download(bytes_);
}

MappedFile::MappedFile(const FileDescriptor& file, Backing backing) {
  const std::size_t size = regular_file_size(file);
  if (size == 0) return;
  limits::file_bytes.require(size);
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) throw system_failure("map", "free some memory, or copy the file to a local disk");
  mapping_ = own_mapping(address, size, backing);
  bytes_ = {static_cast<const char*>(address), size};
}

MappedFile MappedFile::borrow(std::string_view bytes) {
  refuse_failed_download(bytes);
  MappedFile file;
  file.bytes_ = bytes;
  return file;
}

MappedFile MappedFile::discarded(std::size_t size) {
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  MappedFile file;
  file.mapping_ = own_mapping(address, size, Backing::discarded);
  file.bytes_ = {static_cast<const char*>(address), size};
  return file;
}

std::string_view MappedFile::slice(std::uint64_t offset, std::uint64_t length) const {
  if (offset <= bytes_.size() && length <= bytes_.size() - offset) return bytes_.substr(offset, length);
  throw Error({.cause = bytes_.empty() ? "the file is empty"
                                       : concat("the file is truncated or damaged: it has ", bytes_.size(),
                                                " bytes, but needs ", length, " from offset ", offset),
               .mend = "download or save it again"});
}

Tensor MappedFile::tensor(const TensorType& type, std::uint64_t offset, std::uint64_t length) const {
  return tensor_from_bytes(type, slice(offset, length), mapping_);
}

Backing backing_of(std::string_view bytes) { return mapping_around(bytes).backing; }

// The system maps a file's pages in large runs, so the neighbours come and go too.
void release_mapped_pages(std::string_view bytes) {
  constexpr std::size_t run = std::size_t{2} << 20;
  const std::string_view mapping = mapping_around(bytes).bytes;
  if (mapping.empty()) return;
  const std::size_t offset = bytes.data() - mapping.data();
  const std::string_view pages = mapping.substr(offset - offset % run, offset % run + bytes.size() + run);
  ::madvise(const_cast<char*>(pages.data()), pages.size(), MADV_DONTNEED);
}

Tensor detached(const Tensor& tensor) {
  const std::string_view bytes = bytes_of(tensor);
  return backing_of(bytes) == Backing::users_file ? tensor_from_bytes(tensor.type(), bytes) : tensor;
}

Error system_failure(std::string_view action, std::string mend) {
  const std::string reason = std::generic_category().message(errno);
  return Error({.code = ErrorCode::io, .cause = concat("cannot ", action, " it: ", reason), .mend = std::move(mend)});
}

}  // namespace tandem
