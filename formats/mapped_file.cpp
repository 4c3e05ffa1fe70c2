#include "formats/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <system_error>

#include "graph/text.h"

namespace tandem {
namespace {

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little, "files are mapped as they are, and they are little-endian");

class Descriptor {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit Descriptor(const std::string& path) : number_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (number_ < 0) throw system_failure("read", "check the path and its permissions");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

std::size_t regular_file_size(const Descriptor& file) {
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

// Every live mapping. Only their pages can be dropped without loss.
struct Mappings {
  std::mutex mutex;
  std::map<const std::byte*, std::size_t> sizes;
};

const std::shared_ptr<Mappings>& live_mappings() {
  static const auto mappings = std::make_shared<Mappings>();
  return mappings;
}

std::shared_ptr<const void> own_mapping(void* address, std::size_t size) {
  const std::shared_ptr<Mappings>& live = live_mappings();
  std::shared_ptr<void> owner(address, [live, size](void* mapped) {
    const std::scoped_lock lock(live->mutex);
    live->sizes.erase(static_cast<std::byte*>(mapped));
    ::munmap(mapped, size);
  });
  const std::scoped_lock lock(live->mutex);
  live->sizes[static_cast<std::byte*>(address)] = size;
  return owner;
}

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view kind;
  std::string_view mend;
};

constexpr std::array<Signature, 8> signatures{{
    {0, "\x93NUMPY", "a NumPy array", "give it as an input"},
    {4, "\0\0\0\0{"sv, "a safetensors file of weights", "name it under \"weights\" in a graph file"},
    {0, "\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7", "a TVM file of weights", "give it with --params, beside its graph"},
    {0, "PK\3\4", "a zip archive", "unpack a .zip or an .npz; export a PyTorch checkpoint to ONNX"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it"},
    {0, "<!DOCTYPE", "a web page", "download the file itself, not the page about it"},
    {0, "<!doctype", "a web page", "download the file itself, not the page about it"},
    {0, "<html", "a web page", "download the file itself, not the page about it"},
}};

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file(path);
  const std::size_t size = regular_file_size(file);
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) throw system_failure("map", "free some memory, or copy the file to a local disk");
  mapping_ = own_mapping(address, size);
  bytes_ = {static_cast<const char*>(address), size};
  if (bytes_.starts_with("version https://git-lfs")) {
    throw Error({.cause = "it is a Git LFS pointer, not the file that it stands for", .mend = "run `git lfs pull`"});
  }
}

MappedFile MappedFile::borrow(std::string_view bytes) {
  MappedFile file;
  file.bytes_ = bytes;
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

// The system maps a file's pages in large runs, so the tensor's neighbours come and go with it.
void release_mapped_pages(const Tensor& tensor) {
  constexpr std::size_t run = std::size_t{2} << 20;
  Mappings& live = *live_mappings();
  const std::scoped_lock lock(live.mutex);
  const auto after = live.sizes.upper_bound(tensor.data());
  if (after == live.sizes.begin()) return;
  const auto& [start, size] = *std::prev(after);
  const auto offset = reinterpret_cast<std::uintptr_t>(tensor.data()) - reinterpret_cast<std::uintptr_t>(start);
  if (offset >= size) return;
  const std::size_t first = offset - offset % run;
  ::madvise(tensor.data() - (offset - first), std::min(size, offset + tensor.bytes() + run) - first, MADV_DONTNEED);
}

Tensor tensor_from_bytes(const TensorType& type, std::string_view bytes, std::shared_ptr<const void> owner) {
  if (bytes.size() != type.bytes()) {
    throw Error({.cause = concat("it has ", bytes.size(), " bytes of data, but ", type, " needs ", type.bytes()),
                 .mend = "download or save the file again"});
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type.dtype) == 0;
  const bool odd_booleans = type.dtype == DType::boolean && bytes.find_first_not_of("\0\1"sv) != std::string_view::npos;
  if (owner && aligned && !odd_booleans) return {type, const_cast<char*>(bytes.data()), std::move(owner)};

  Tensor copy(type);
  if (odd_booleans) {
    std::ranges::transform(bytes, copy.values<bool>().begin(), [](char byte) { return byte != 0; });
  } else if (!bytes.empty()) {
    std::memcpy(copy.data(), bytes.data(), bytes.size());
  }
  return copy;
}

std::string_view bytes_of(const Tensor& tensor) {
  if (tensor && tensor.device().is_host()) return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes()};
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = tensor ? concat("the tensor is on ", tensor.device()) : "the tensor was never given a value",
               .mend = "give a tensor in host memory"});
}

std::uint64_t read_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

std::string little_endian(std::uint64_t number, std::size_t size) {
  return {reinterpret_cast<const char*>(&number), std::min(size, sizeof number)};
}

void refuse_other_content(std::string_view bytes, std::string_view wanted) {
  if (bytes.empty()) throw Error({.cause = "the file is empty", .mend = "download or save it again"});
  for (const Signature& signature : signatures) {
    if (bytes.size() > signature.offset && bytes.substr(signature.offset).starts_with(signature.bytes)) {
      throw Error({.cause = concat("it is ", signature.kind, ", not ", wanted), .mend = std::string(signature.mend)});
    }
  }
}

std::string path_beside(const std::string& model_path, const std::string& name) {
  const std::filesystem::path relative(name);
  const bool climbs = std::find(relative.begin(), relative.end(), "..") != relative.end();
  if (name.empty() || name.find('\0') != std::string::npos || relative.is_absolute() || climbs) {
    throw Error({.cause = concat(quote(name), " does not name a file within the model's folder"),
                 .mend = "put the file beside the model, and give a relative path without \"..\""});
  }
  return std::filesystem::path(model_path).parent_path() / relative;
}

Error system_failure(std::string_view action, std::string mend) {
  const std::string reason = std::generic_category().message(errno);
  return Error({.code = ErrorCode::io, .cause = concat("cannot ", action, " it: ", reason), .mend = std::move(mend)});
}

}  // namespace tandem
