// Parses a protobuf message within the limits on size, and keeps large tensors out of memory meanwhile.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "formats/files/mapped_file.h"

namespace google::protobuf {
class Message;
}

namespace tandem {

// The raw_data of a message's large tensors, which goes straight to a private file and never takes memory. Each of
// those fields holds a stand-in.
struct SpilledRawData {
  std::shared_ptr<const MappedFile> file;  // Null if all was parsed as it is.

  std::size_t size() const { return file ? file->bytes().size() : 0; }

  // The bytes that a field stands for, if it is a stand-in.
  std::optional<std::string_view> find(std::string_view raw_data) const;
};

// Both are false if the bytes are no such message, and throw before they parse one that is past a limit.
// Without `filed`, the message has all its raw_data.
bool parse_proto(std::string_view bytes, google::protobuf::Message& message, SpilledRawData* filed = nullptr);
bool parse_proto_file(const std::string& path, google::protobuf::Message& message, SpilledRawData* filed = nullptr);

}  // namespace tandem
