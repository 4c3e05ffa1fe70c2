// Parses a request's JSON in memory that is proportional to its length, and without rounding a tensor's numbers.
#pragma once

#include <tandem/error.h>

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace server {

using Json = nlohmann::json;

inline tandem::Error bad_request(std::string cause, std::string mend = {}) {
  return tandem::Error(
      {.code = tandem::ErrorCode::invalid_argument, .cause = std::move(cause), .mend = std::move(mend)});
}

tandem::Error unreadable_json(const std::string& reason);

// Puts the tensor's name in front of any error from `work`.
template <class Work>
auto about(const std::string& role, const std::string& name, Work work) {
  try {
    return work();
  } catch (const tandem::Error& error) {
    throw error.within(role + " \"" + name + '"');
  }
}

// A tensor's type may come after its "data", so that array is left unread: it becomes a binary value with its text.
Json parse_request_json(std::string_view text);

}  // namespace server
