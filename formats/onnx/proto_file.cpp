#include "formats/onnx/proto_file.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/message.h>
#include <google/protobuf/wire_format_lite.h>
#include <onnx/onnx_pb.h>

#include <deque>
#include <fstream>
#include <map>
#include <utility>
#include <vector>

#include "base/limits.h"
#include "formats/files/private_file.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// A stand-in is an offset and a length, padded to a size that no raw_data which stays can have.
constexpr std::size_t stand_in_bytes = least_spilled_bytes;
constexpr std::size_t number_bytes = 8;

bool is_raw_data(const FieldDescriptor& field) {
  using ONNX_NAMESPACE::TensorProto;
  return field.number() == TensorProto::kRawDataFieldNumber && field.containing_type() == TensorProto::descriptor();
}

std::string varint(std::uint32_t number) {
  std::string bytes(CodedOutputStream::VarintSize32(number), '\0');
  std::ignore = CodedOutputStream::WriteVarint32ToArray(number, reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

// One pass over the bytes of a message, which counts its parts and finds the large raw_data.
class WireScan {
 public:
  explicit WireScan(std::string_view bytes)
      : bytes_(bytes), input_(reinterpret_cast<const std::uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) {}

  // Protobuf has no limit on the memory of a parse, and two bytes of a file can make an object of hundreds.
  bool scan(const Descriptor& type, std::uint64_t depth = 1) {
    limits::nesting.require(depth);
    while (const std::uint32_t tag = input_.ReadTag()) {
      const auto wire_type = WireFormatLite::GetTagWireType(tag);
      if (wire_type == WireFormatLite::WIRETYPE_START_GROUP) return false;  // ONNX has none.
      const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
      const bool delimited = wire_type == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
      if (delimited || field == nullptr) limits::parsed_values.require(++parts_);
      const bool matters = delimited && field != nullptr && (field->message_type() != nullptr || is_raw_data(*field));
      if (!(matters ? scan_field(*field, depth) : WireFormatLite::SkipField(&input_, tag))) return false;
    }
    return input_.ConsumedEntireMessage();
  }

  const PrivateFile& raw_data() const { return raw_data_; }

  bool parse_with_stand_ins(Message& message) const {
    std::deque<google::protobuf::io::ArrayInputStream> pieces;
    std::vector<google::protobuf::io::ZeroCopyInputStream*> in_order;
    const auto add = [&](std::string_view piece) {
      in_order.push_back(&pieces.emplace_back(piece.data(), static_cast<int>(piece.size())));
    };
    int next = 0;
    for (const auto& [start, edit] : edits_) {
      add(bytes_.substr(next, start - next));
      add(edit.text);
      next = edit.end;
    }
    add(bytes_.substr(next));
    google::protobuf::io::ConcatenatingInputStream stream(in_order.data(), static_cast<int>(in_order.size()));
    return message.ParseFromZeroCopyStream(&stream);
  }

 private:
  struct Edit {
    int end;
    std::string text;
  };

  bool scan_field(const FieldDescriptor& field, std::uint64_t depth) {
    const int start = input_.CurrentPosition();
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return false;
    const int content = input_.CurrentPosition();
    if (field.message_type() == nullptr) {
      if (!input_.Skip(length)) return false;
      if (std::cmp_greater_equal(length, stand_in_bytes)) file(start, bytes_.substr(content, length));
      return true;
    }
    const int removed_before = removed_;
    const CodedInputStream::Limit outer = input_.PushLimit(length);
    if (!scan(*field.message_type(), depth + 1)) return false;
    input_.PopLimit(outer);
    if (removed_ != removed_before) replace(start, content, varint(length - (removed_ - removed_before)));
    return true;
  }

  void file(int start, std::string_view data) {
    std::string stand_in = little_endian(raw_data_.add(data), number_bytes) + little_endian(data.size(), number_bytes);
    stand_in.resize(stand_in_bytes);
    replace(start, input_.CurrentPosition(), varint(stand_in_bytes) + stand_in);
    release_mapped_pages(data);
  }

  void replace(int start, int end, std::string text) {
    removed_ += end - start - static_cast<int>(text.size());
    edits_[start] = {end, std::move(text)};
  }

  std::string_view bytes_;
  CodedInputStream input_;
  std::uint64_t parts_ = 0;
  PrivateFile raw_data_;
  std::map<int, Edit> edits_;  // By their starts: the stand-ins, and the lengths of the messages around them.
  int removed_ = 0;
};

// Nothing if the message is safe to parse, but is left to the caller as it is.
std::optional<bool> scan_and_parse(std::string_view bytes, Message& message, SpilledRawData* filed) {
  limits::onnx_bytes.require(bytes.size());
  WireScan scan(bytes);
  if (!scan.scan(*message.GetDescriptor())) return false;
  if (filed == nullptr) return std::nullopt;
  filed->file = scan.raw_data().write();
  return filed->file ? std::optional(scan.parse_with_stand_ins(message)) : std::nullopt;
}

}  // namespace

std::optional<std::string_view> SpilledRawData::find(std::string_view raw_data) const {
  if (!file || raw_data.size() != stand_in_bytes) return std::nullopt;
  return file->slice(read_little_endian(raw_data), read_little_endian(raw_data.substr(number_bytes)));
}

bool parse_proto(std::string_view bytes, Message& message, SpilledRawData* filed) {
  if (const std::optional<bool> parsed = scan_and_parse(bytes, message, filed)) return *parsed;
  return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
}

// With its raw_data it is streamed, since a mapping would be resident next to the parsed weights.
bool parse_proto_file(const std::string& path, Message& message, SpilledRawData* filed) {
  if (const std::optional<bool> parsed = scan_and_parse(MappedFile(path).bytes(), message, filed)) return *parsed;
  std::ifstream stream(path, std::ios::binary);
  return message.ParseFromIstream(&stream);
}

}  // namespace tandem
