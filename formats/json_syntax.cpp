// JSON as text, which nlohmann-json reads and writes.

#include <iconv.h>

#include <istream>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "formats/json.h"

namespace tandem {
namespace {

// JSON starts with ASCII or a byte-order mark, so its first two bytes tell UTF-16 (RFC 4627).
std::string as_utf8(std::string_view bytes) {
  const bool big = bytes.starts_with("\xfe\xff") || bytes.starts_with('\0');
  if (!big && !bytes.starts_with("\xff\xfe") && bytes.substr(0, 2).find('\0') != 1) return std::string(bytes);
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  if (iconv_t decoder = iconv_open("UTF-8", big ? "UTF-16BE" : "UTF-16LE");
      reinterpret_cast<std::intptr_t>(decoder) != -1) {
    iconv(decoder, &from, &unread, &to, &room);
    iconv_close(decoder);
  }
  if (unread == 0) return text.erase(text.size() - room);
  throw Error({.cause = "the UTF-16 text is truncated or damaged", .mend = "save the file again, as UTF-8"});
}

}  // namespace

// Builds a document from the library's events. It is also the library's input, and so knows how far it has read.
class JsonParser : private std::streambuf {
 public:
  explicit JsonParser(std::string text) : text_(std::move(text)) {
    if (text_.starts_with("\xef\xbb\xbf")) text_.erase(0, 3);  // A byte-order mark takes no column.
    setg(text_.data(), text_.data(), text_.data() + text_.size());
  }

  std::unique_ptr<const Json> parse() && {
    // The library would take a zero byte for the end.
    if (const std::size_t zero = text_.find('\0'); zero != std::string::npos) {
      throw error_at(zero, "the text holds a zero byte", "save the file again, as UTF-8");
    }
    std::istream input(this);
    nlohmann::json::sax_parse(input, this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    link(*root_);
    return std::move(root_);
  }

  bool null() { return add(Json::Kind::null, "null"); }
  bool boolean(bool value) { return add(Json::Kind::boolean, value ? "true" : "false"); }
  // Only numbers with a minus sign come as signed.
  bool number_integer(std::int64_t value) { return add(Json::Kind::number, value == 0 ? "-0" : concat(value)); }
  bool number_unsigned(std::uint64_t value) { return add(Json::Kind::number, concat(value)); }
  bool number_float(double, const std::string& text) { return add(Json::Kind::number, text); }
  bool string(std::string& text) { return add(Json::Kind::text, std::move(text)); }
  static bool binary(nlohmann::json::binary_t&) { return false; }
  bool start_array(std::size_t) { return add(Json::Kind::list, {}); }
  bool start_object(std::size_t) { return add(Json::Kind::object, {}); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }

  bool key(std::string& name) {
    if (!open_.back().keys.insert(name).second) {
      throw error_at(last_read(), concat("the key ", quote(name), " appears twice"), "remove one of them");
    }
    key_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t characters_read, const std::string&, const nlohmann::json::exception& failure) {
    if (characters_read > text_.size()) {
      if (text_.find_first_not_of(blanks) == std::string::npos) {
        throw Error({.cause = "the file is empty", .mend = "download or save it again"});
      }
      throw error_at(text_.size(), "the text ends too early, so it is truncated or lacks a closing bracket",
                     "download or save it again, or close what is open");
    }
    const std::size_t at = last_read();
    const std::size_t before = at > 0 ? text_.find_last_not_of(blanks, at - 1) : std::string::npos;
    if ((text_[at] == ']' || text_[at] == '}') && before != std::string::npos && text_[before] == ',') {
      throw error_at(before, "a trailing comma is not valid JSON", "remove it");
    }
    throw error_at(at, concat("it is not valid JSON: ", reason_of(failure.what())),
                   "correct the text there; keys, strings, \"inf\" and \"nan\" take double quotes, and text is UTF-8");
  }

 private:
  static constexpr std::string_view blanks = " \t\r\n";

  struct Open {
    Json* value;
    std::unordered_set<std::string> keys = {};
  };

  // The library's message without its prefix, or its echo of the input, which can be of any length.
  static std::string reason_of(std::string_view message) {
    message = message.substr(0, std::min(message.find("; last read"), message.find(" parsing '")));
    const std::size_t dash = message.find(" - ");
    return printable(message.substr((dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2)));
  }

  static void link(Json& parent) {
    for (Json& child : parent.children_) {
      child.parent_ = &parent;
      link(child);
    }
  }

  std::size_t last_read() const { return gptr() > eback() ? static_cast<std::size_t>(gptr() - eback() - 1) : 0; }

  Error error_at(std::size_t offset, std::string cause, std::string mend) const {
    const std::string_view before(text_.data(), offset);
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    const auto characters = std::ranges::count_if(line, std::not_fn(continues_character));
    return Error({.where = concat("line ", std::ranges::count(before, '\n') + 1, ", column ", characters + 1),
                  .cause = std::move(cause),
                  .mend = std::move(mend)});
  }

  bool add(Json::Kind kind, std::string text) {
    for (; counted_ < last_read(); ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    Json& value = open_.empty() ? *root_ : open_.back().value->children_.emplace_back();
    value.kind_ = kind;
    value.line_ = line_;
    value.key_ = std::exchange(key_, {});
    value.text_ = std::move(text);
    if (kind != Json::Kind::list && kind != Json::Kind::object) return true;
    if (open_.size() == limits::nesting.most) {
      throw error_at(last_read(), concat("lists and objects are nested more than ", limits::nesting.most, " deep"),
                     "nest less");
    }
    open_.push_back({&value});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string text_;
  std::unique_ptr<Json> root_ = std::make_unique<Json>();
  std::vector<Open> open_;
  std::string key_;
  std::size_t line_ = 1;
  std::size_t counted_ = 0;  // The line ends before this offset are in line_.
};

std::unique_ptr<const Json> Json::parse(std::string_view bytes) {
  require_json_within_limits(bytes);
  return JsonParser(as_utf8(bytes)).parse();
}

// Every value but the outermost is followed by one of these, so they can be counted before they cost any memory.
void require_json_within_limits(std::string_view bytes) {
  limits::json_bytes.require(bytes.size());
  if (bytes.size() <= limits::parsed_values.most) return;
  limits::parsed_values.require(
      std::ranges::count_if(bytes, [](char byte) { return byte == ',' || byte == ']' || byte == '}'; }));
}

std::string json_string(std::string_view text) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    throw Error({.cause = concat(quote(text), " is not UTF-8, which JSON needs"), .mend = "rename it in the model"});
  }
}

}  // namespace tandem
