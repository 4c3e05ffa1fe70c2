#include "runtime/execute/weights/saved_pack.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/text.h"
#include "formats/digest.h"
#include "formats/files/model_folder.h"
#include "formats/files/raw_bytes.h"
#include "kernels/registry.h"
#include "runtime/execute/weights/build_id.h"

namespace tandem {
namespace {

// A form means the same bytes only to one build on one kind of processor.
std::string maker() { return concat("build ", build_id(), " for ", host_instruction_set()); }

// Wide integers may be indices, which are checked as they are packed and then trusted. A file must not supply those.
bool may_be_saved(const Weight& weight) {
  return is_packed_for_host(weight) && weight.packing.bytes > 0 &&
         std::ranges::all_of(weight.sources, [](const Tensor& source) {
           return is_floating(source.dtype()) || size_of(source.dtype()) == 1;
         });
}

std::string name_in_pack(const Weight& weight) {
  std::string facts = concat(weight.packing.bytes, ' ', digest_of(weight.packing.form));
  for (const Tensor& source : weight.sources) {
    facts += concat(' ', source.dtype(), weight.packing.ignores_shapes ? Shape() : source.shape(), ' ',
                    digest_of(bytes_of(source)));
  }
  return digest_of(facts);
}

}  // namespace

SavedPack::SavedPack(const std::string& model_path) : path_(pack_path(model_path)) {
  std::error_code ignored;
  if (model_path.empty() || !std::filesystem::exists(path_, ignored)) return;
  try {
    file_.emplace(path_beside(model_path, std::filesystem::path(path_).filename()));
    if (file_->maker() == maker()) return;
    file_.reset();
    fault_ = "it is from another build of Tandem, or for another processor";
  } catch (const Error& error) {
    fault_ = error.cause();
  }
}

bool SavedPack::read(const Weight& weight, std::byte* packed) {
  if (!file_ || !may_be_saved(weight)) return false;
  const bool is_found = file_->read(name_in_pack(weight), {packed, weight.packing.bytes});
  ++reads_;
  if (!is_found) ++misses_;
  return is_found;
}

std::optional<std::string> SavedPack::note() const {
  constexpr std::string_view mend = "; for a faster load, run tandem compile --pack again";
  if (fault_) return concat(printable(path_), " is not used: ", *fault_, mend);
  if (misses_ == 0) return std::nullopt;
  return concat(printable(path_), " lacks ", misses_.load(), " of ", reads_.load(),
                " weights, because it is damaged or the model or the options have changed", mend);
}

bool save_pack(const std::string& model_path, std::span<const Weight> weights) {
  std::map<std::string, Tensor> entries;
  for (const Weight& weight : weights) {
    if (!may_be_saved(weight)) continue;
    Tensor& entry = entries[name_in_pack(weight)];
    if (entry) continue;
    const auto block =
        std::make_shared<std::vector<std::byte>>(weight.packing.bytes + buffer_alignment);  // Gaps stay 0.
    void* start = block->data();
    std::size_t room = block->size();
    entry = Tensor({DType::uint8, {static_cast<std::int64_t>(weight.packing.bytes)}},
                   std::align(buffer_alignment, weight.packing.bytes, start, room), block);
    weight.packing.fill(weight.sources, entry.data());
  }
  if (!entries.empty()) write_pack_file(pack_path(model_path), maker(), entries);
  return !entries.empty();
}

}  // namespace tandem
