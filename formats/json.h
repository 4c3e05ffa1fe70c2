// A parsed JSON document whose errors name the line and the path, and helpers for writing JSON.
#pragma once

#include <tandem/error.h>

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace tandem {

// A value in a JSON document that knows where it is, so that a getter's error names the line and the path.
class Json {
 public:
  enum class Kind { null, boolean, number, text, list, object };

  // Takes UTF-8 or UTF-16, a byte-order mark, and comments. Refuses duplicate keys, and text past a limit.
  static std::unique_ptr<const Json> parse(std::string_view bytes);

  Json() = default;
  Json(Json&&) = default;

  bool is(Kind kind) const { return kind_ == kind; }
  bool is_written_as_integer() const {
    return is(Kind::number) && text_.find_first_not_of("+-0123456789") == text_.npos;
  }
  const std::string& key() const { return key_; }  // Its name in the object that holds it.

  std::span<const Json> items() const;
  std::span<const Json> members() const;
  const Json& at(std::string_view key) const;
  const Json* find(std::string_view key) const;  // Null if the member is absent or null.

  // Refuses any member but these and "comment".
  void allow_keys(std::initializer_list<std::string_view> keys) const;

  const std::string& text() const;

  // A number may be in quotes, and a whole number may be written as 3.0. A real may be "inf", "-inf" or "nan".
  std::int64_t integer(std::int64_t min = std::numeric_limits<std::int64_t>::min(),
                       std::int64_t max = std::numeric_limits<std::int64_t>::max()) const;
  std::uint64_t unsigned_integer() const;
  double real() const;
  float single() const;
  bool boolean() const;  // true, false, 1 or 0.

  std::string place() const;  // line 7, nodes[2].attrs.pads
  Error error(std::string cause, std::string mend, ErrorCode code = ErrorCode::invalid_model) const;

  // Returns what `work` does; an Error from it is one in the file, at this value.
  template <class Work>
  auto blame(const Work& work) const {
    try {
      return work();
    } catch (const Error& failure) {
      if (!failure.where().empty()) throw;
      throw error(failure.cause(), failure.mend());
    }
  }

 private:
  friend class JsonParser;

  void require(Kind kind, std::string_view wanted) const;
  Error mismatch(std::string_view wanted) const;
  std::string_view digits() const;

  Kind kind_ = Kind::null;
  std::size_t line_ = 0;
  const Json* parent_ = nullptr;
  std::string key_;
  std::string text_;  // A number is kept as text, so that it is rounded once, to the type that it is read as.
  std::vector<Json> children_;
};

// Throws for text that is too long to parse, or has too many values.
void require_json_within_limits(std::string_view bytes);

// Throws unless the document says that it is of this format, in a version up to `newest`. It comes before any other
// check, because a later version may have keys that this one lacks. `noun` and `command` are for messages.
void require_format(const Json& document, std::string_view format, std::int64_t newest, std::string_view noun,
                    std::string_view command);

// The JSON string for `text`, which must be UTF-8.
std::string json_string(std::string_view text);

// [a, b, c], each item as `spell` writes it.
template <class Items, class Spell>
std::string json_list(const Items& items, const Spell& spell) {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.push_back(spell(item));
  return concat('[', join(parts), ']');
}

std::string json_list(const std::vector<std::int64_t>& integers);

}  // namespace tandem
