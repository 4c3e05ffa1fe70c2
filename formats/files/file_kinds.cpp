#include "formats/files/file_kinds.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tandem {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view bytes;
  std::string_view kind;
  std::string_view mend;
};

constexpr std::array<Signature, 5> signatures{{
    {0, "\x93NUMPY", "a NumPy array", "give it as an input"},
    {4, "\0\0\0\0{"sv, "a safetensors file of weights", "name it under \"weights\" in a graph file"},
    {0, "\xb7\x9c\x04\x05\x4f\x8d\xe5\xf7", "a TVM file of weights", "give it with --params, beside its graph"},
    {0, "PK\3\4", "a zip archive", "unpack a .zip or an .npz; export a PyTorch checkpoint to ONNX"},
    {0, "\x1f\x8b", "a gzip archive", "unpack it"},
}};

}  // namespace

void refuse_failed_download(std::string_view bytes) {
  constexpr std::size_t sample = 256;
  std::string start = lower_case(bytes.substr(0, sample));
  start.erase(0, start.find_first_not_of("\xef\xbb\xbf \t\r\n"));  // A byte-order mark and blanks.
  if (start.starts_with("version https://git-lfs")) {
    throw Error({.cause = "it is a Git LFS pointer, not the file that it stands for", .mend = "run `git lfs pull`"});
  }
  const auto opens_with = [&](const char* tag) { return start.starts_with(tag); };
  if (std::ranges::any_of(std::array{"<!doctype ", "<html>", "<html ", "<?xml "}, opens_with)) {
    throw Error({.cause = "it is a web page, not the file that was wanted",
                 .mend = "download the file itself, not the page about it"});
  }
}

void refuse_other_content(std::string_view bytes, std::string_view wanted) {
  if (bytes.empty()) throw Error({.cause = "the file is empty", .mend = "download or save it again"});
  for (const Signature& signature : signatures) {
    if (bytes.size() > signature.offset && bytes.substr(signature.offset).starts_with(signature.bytes)) {
      throw Error({.cause = concat("it is ", signature.kind, ", not ", wanted), .mend = std::string(signature.mend)});
    }
  }
}

}  // namespace tandem
