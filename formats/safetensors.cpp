#include "formats/safetensors.h"

#include <array>
#include <tuple>

#include "base/narrow_types.h"
#include "base/text.h"
#include "base/type_code.h"
#include "formats/files/file_kinds.h"
#include "formats/files/raw_bytes.h"
#include "formats/json.h"
#include "formats/json_tensor.h"

namespace tandem {
namespace {

constexpr std::size_t length_bytes = 8;
constexpr std::size_t tensors_alignment = 64;

// Such as "F32".
std::string safetensors_code(DType dtype) {
  if (dtype == DType::boolean) return "BOOL";
  if (dtype == DType::float8_e4m3fn) return "F8_E4M3";
  if (dtype == DType::float8_e5m2) return "F8_E5M2";
  if (dtype == DType::float8_e8m0fnu) return "F8_E8M0";
  if (is_narrow(dtype)) return "";
  const char* kind = dtype == DType::bfloat16          ? "BF"
                     : is_floating(dtype)              ? "F"
                     : to_string(dtype).front() == 'u' ? "U"
                                                       : "I";
  return concat(kind, 8 * size_of(dtype));
}

DType dtype_named(std::string_view name) {
  if (const auto known = find_dtype([&](DType dtype) { return !name.empty() && safetensors_code(dtype) == name; }))
    return *known;
  throw Error({.code = ErrorCode::unsupported,
               .cause = concat("the element type ", quote(name), " is not supported"),
               .mend = "save it as a floating-point type, an integer type or bool"});
}

// A type that the format lacks is stored as packed bytes. Its name and its shape are then in the metadata, under the
// tensor's name after this.
constexpr std::string_view packed_prefix = "tandem.packed:";

TensorType packed_type(const Json& description) {
  const auto parsed = description.blame([&] { return Json::parse(description.text()); });
  TensorType type{read_dtype(*parsed)};
  for (const Json& size : parsed->at("shape").items()) type.shape.push_back(size.integer(0));
  if (is_narrow(type.dtype)) return type;
  throw description.error(concat(type.dtype, " is never packed"), "compile the model again");
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::string& path)
    : SafetensorsFile(located([&] { return printable(path); }, [&] { return MappedFile(path); }), printable(path)) {}

SafetensorsFile::SafetensorsFile(MappedFile file, std::string name) : name_(std::move(name)), file_(std::move(file)) {
  located([&] { return name_; }, [&] { read_header(); });
}

void SafetensorsFile::read_header() {
  const std::uint64_t header_bytes = read_little_endian(file_.slice(0, length_bytes));
  if (file_.slice(length_bytes, 1) != "{") {
    refuse_other_content(file_.bytes(), "a safetensors file");
    throw Error({.cause = "it is not a safetensors file", .mend = "save the weights with the safetensors library"});
  }
  const auto header = Json::parse(file_.slice(length_bytes, header_bytes));
  for (const Json& member : header->members()) {
    if (member.key() == safetensors_metadata) continue;
    const Json& offsets = member.at("data_offsets");
    if (offsets.items().size() != 2) throw offsets.error("it is not a start and an end", "save the weights again");
    const std::int64_t start = offsets.items()[0].integer(0);
    Entry entry{.dtype = member.at("dtype").text(),
                .shape = {},
                .offset = length_bytes + header_bytes + start,
                .length = static_cast<std::uint64_t>(offsets.items()[1].integer(start) - start)};
    for (const Json& size : member.at("shape").items()) entry.shape.push_back(size.integer(0));
    located([&] { return concat("tensor ", quote(member.key())); }, [&] { file_.slice(entry.offset, entry.length); });
    entries_.emplace(member.key(), std::move(entry));
  }
  const Json* metadata = header->find(safetensors_metadata);
  for (auto& [name, entry] : entries_) {
    const Json* description =
        metadata != nullptr && metadata->is(Json::Kind::object) ? metadata->find(concat(packed_prefix, name)) : nullptr;
    if (description != nullptr) entry.packed = packed_type(*description);
  }
  refuse_overlaps();
}

// The format forbids them, and with them a small file could hold any amount of weights.
void SafetensorsFile::refuse_overlaps() const {
  std::vector<std::tuple<std::uint64_t, std::uint64_t, std::string_view>> spans;
  for (const auto& [name, entry] : entries_) {
    if (entry.length > 0) spans.emplace_back(entry.offset, entry.offset + entry.length, name);
  }
  std::ranges::sort(spans);
  const auto first =
      std::ranges::adjacent_find(spans, [](auto& a, auto& b) { return std::get<1>(a) > std::get<0>(b); });
  if (first == spans.end()) return;
  throw Error(
      {.cause = concat("the tensors ", quote(std::get<2>(first[0])), " and ", quote(std::get<2>(first[1])), " overlap"),
       .mend = "save the weights again"});
}

Tensor SafetensorsFile::find(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return {};
  const Entry& entry = found->second;
  return located([&] { return concat(name_, ", tensor ", quote(name)); },
                 [&] {
                   if (entry.packed) return unpack_bits(*entry.packed, file_.slice(entry.offset, entry.length));
                   return file_.tensor({dtype_named(entry.dtype), entry.shape}, entry.offset, entry.length);
                 });
}

SafetensorsContent::SafetensorsContent(std::vector<std::pair<std::string, Tensor>> tensors)
    : tensors_(std::move(tensors)) {
  // The format allows no gaps, so the widest elements go first.
  std::ranges::stable_sort(tensors_, std::greater(), [](const auto& named) { return size_of(named.second.dtype()); });
  std::vector<std::string> entries;
  std::vector<std::string> packed;
  for (auto& [name, tensor] : tensors_) {
    if (!safetensors_code(tensor.dtype()).empty()) continue;
    const std::string type = concat(R"({"dtype":")", tensor.dtype(), R"(","shape":)", tensor.shape(), '}');
    packed.push_back(concat(json_string(concat(packed_prefix, name)), ':', json_string(type)));
    tensor = pack_bits(tensor);
  }
  if (!packed.empty())
    entries.push_back(concat(json_string(std::string(safetensors_metadata)), ":{", join(packed, ","), '}'));
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors_) {
    const std::string dtype = safetensors_code(tensor.dtype());
    entries.push_back(concat(json_string(name), R"(:{"dtype":")", dtype, R"(","shape":)", tensor.shape(),
                             R"(,"data_offsets":[)", offset, ',', offset + tensor.bytes(), "]}"));
    offset += tensor.bytes();
  }
  std::string json = concat('{', join(entries, ","), '}');
  while ((length_bytes + json.size()) % tensors_alignment != 0) json += ' ';
  header_ = little_endian(json.size(), length_bytes) + json;
}

std::vector<std::string_view> SafetensorsContent::pieces() const {
  std::vector<std::string_view> pieces{header_};
  for (const auto& [name, tensor] : tensors_) pieces.push_back(bytes_of(tensor));
  return pieces;
}

}  // namespace tandem
