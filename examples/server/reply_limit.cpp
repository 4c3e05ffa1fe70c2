#include "reply_limit.h"

#include <utility>

#include "elements.h"
#include "request_json.h"

namespace server {

ReplyLimit::ReplyLimit(const Inference& inference, std::size_t most_bytes) : most_bytes_(most_bytes) {
  for (const Inference::Output& output : inference.outputs) shares_.emplace(output.index, Share{&output});
}

void ReplyLimit::add(std::size_t index, const tandem::TensorType& type) {
  const auto found = shares_.find(index);
  if (found == shares_.end()) {
    if (type.bytes() <= most_bytes_) return;
    throw Refusal(413, "the model would also compute an output of " + to_string(type) + ", which is over " +
                           std::to_string(most_bytes_) + " bytes; ask for less, or raise --max-reply-size");
  }
  const Inference::Output& output = *found->second.output;
  const std::size_t bytes = about("output", output.name, [&] { return most_encoded_bytes(type, output.binary); });
  bytes_ += bytes - std::exchange(found->second.bytes, bytes);
  if (bytes_ <= most_bytes_) return;
  throw Refusal(413, "output \"" + output.name + "\" is " + to_string(type) + ", so the reply could take " +
                         std::to_string(bytes_) + " bytes, which is over " + std::to_string(most_bytes_) +
                         "; ask for less" + (output.binary ? "" : " or for binary data") +
                         ", or raise --max-reply-size");
}

}  // namespace server
