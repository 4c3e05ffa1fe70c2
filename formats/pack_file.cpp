#include "formats/pack_file.h"

#include <algorithm>
#include <functional>

#include "formats/digest.h"
#include "formats/files/file_transaction.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

constexpr const char* maker_name = "maker";

std::string seal_name(const std::string& name) { return name + ".seal"; }

// It covers the name too, so a damaged header cannot pass one block off as another.
std::string seal_of(const std::string& name, const std::string& digest) { return digest_of(name + digest); }

Tensor text_tensor(std::string_view text) {
  return tensor_from_bytes({DType::uint8, {static_cast<std::int64_t>(text.size())}}, text);
}

}  // namespace

std::string pack_path(const std::string& model_path) { return model_path + ".tandem-pack"; }

PackFile::PackFile(const std::string& path) : file_(path) {
  const Tensor maker = file_.find(maker_name);
  if (!maker) throw Error({.cause = "it does not say what made it", .mend = "compile the model again with --pack"});
  maker_ = bytes_of(maker);
}

bool PackFile::read(const std::string& name, std::span<std::byte> to) const {
  Tensor block;
  Tensor seal;
  try {
    block = file_.find(name);
    seal = file_.find(seal_name(name));
  } catch (const Error&) {
    return false;  // The header's entry is damaged.
  }
  if (!block || !seal || block.bytes() != to.size()) return false;
  const std::string digest = copy_with_digest(bytes_of(block), to.data());
  release_mapped_pages(bytes_of(block));
  return bytes_of(seal) == seal_of(name, digest);
}

void write_pack_file(const std::string& path, const std::string& maker, const std::map<std::string, Tensor>& blocks) {
  std::vector<std::pair<std::string, Tensor>> tensors(blocks.begin(), blocks.end());
  // A load reads the largest first, and so goes through the file in order.
  std::ranges::stable_sort(tensors, std::greater(), [](const auto& named) { return named.second.bytes(); });
  for (const auto& [name, block] : blocks)
    tensors.emplace_back(seal_name(name), text_tensor(seal_of(name, digest_of(bytes_of(block)))));
  tensors.emplace_back(maker_name, text_tensor(maker));
  FileTransaction files;
  files.write(path, SafetensorsContent(std::move(tensors)).pieces());
  files.commit();
}

}  // namespace tandem
