#include "request_json.h"

#include <simdjson.h>

namespace server {
namespace {

constexpr int max_depth = 32;
constexpr int max_values = 20'000;  // Outside the tensors' data.
constexpr int tensor_depth = 2;     // Below the request and its "inputs".

using simdjson::ondemand::json_type;

Json read_number(simdjson::ondemand::number number) {
  if (number.is_double()) return number.get_double();
  if (number.is_uint64()) return number.get_uint64();
  return number.get_int64() < 0 ? Json(number.get_int64()) : Json(static_cast<std::uint64_t>(number.get_int64()));
}

Json read_value(simdjson::ondemand::value value, int depth, int& count) {
  if (depth == max_depth) throw bad_request("the JSON is nested too deeply");
  if (++count > max_values) throw bad_request("the JSON has too many values outside its tensors' \"data\"");
  const json_type type = value.type();
  if (type == json_type::string) return std::string(std::string_view(value));
  if (type == json_type::boolean) return static_cast<bool>(value);
  if (type == json_type::null && value.is_null().value()) return nullptr;
  if (type == json_type::array) {
    Json items = Json::array();
    for (auto item : value.get_array()) items.push_back(read_value(item.value(), depth + 1, count));
    return items;
  }
  if (type != json_type::object) return read_number(value.get_number());
  Json members = Json::object();
  for (auto field : value.get_object()) {
    const std::string key(field.unescaped_key().value());
    if (members.contains(key)) throw bad_request("the key \"" + key + "\" appears twice in one object");
    simdjson::ondemand::value member = field.value();
    if (depth == tensor_depth && key == "data" && member.type().value() == json_type::array) {
      const std::string_view text = member.raw_json();
      members[key] = Json::binary({text.begin(), text.end()});
    } else {
      members[key] = read_value(member, depth + 1, count);
    }
  }
  return members;
}

}  // namespace

tandem::Error unreadable_json(const std::string& reason) {
  return bad_request("the JSON cannot be read: " + reason,
                     R"(send UTF-8 JSON, with "NaN" and "Infinity" in quotes; if binary data follows it, give )"
                     "its length in Inference-Header-Content-Length");
}

Json parse_request_json(std::string_view text) {
  try {
    const simdjson::padded_string padded(text);
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document document = parser.iterate(padded);
    int count = 0;
    Json request = read_value(document.get_value(), 0, count);
    if (!document.at_end()) throw unreadable_json("there is more after its end");
    return request;
  } catch (const simdjson::simdjson_error& error) {
    throw unreadable_json(error.what());
  }
}

}  // namespace server
