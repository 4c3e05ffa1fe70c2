#include "request_json.h"

#include <vector>

namespace server {
namespace {

constexpr std::size_t max_depth = 32;
constexpr std::size_t max_values = 20'000;  // Outside the tensors' data.
constexpr std::size_t tensor_depth = 3;     // The request, its "inputs", and one of them.

class RequestBuilder final : public Json::json_sax_t {
 public:
  explicit RequestBuilder(Json& root) : root_(root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return in_data() ? element(value ? "true" : "false") : add(value); }
  bool number_unsigned(std::uint64_t value) override { return in_data() ? element(std::to_string(value)) : add(value); }
  bool number_integer(std::int64_t value) override {  // Only for what has a minus sign.
    return in_data() ? element(value == 0 ? "-0" : std::to_string(value)) : add(value);
  }
  bool number_float(double value, const std::string& text) override { return in_data() ? element(text) : add(value); }
  bool string(std::string& value) override {
    return in_data() && (value == "NaN" || value == "Infinity" || value == "-Infinity") ? element(value) : add(value);
  }
  bool binary(Json::binary_t&) override { return false; }  // JSON has none.

  bool start_object(std::size_t) override { return open(place(Json::object())); }
  bool key(std::string& name) override {
    if (open_.back()->contains(name)) throw bad_request("the key \"" + name + "\" appears twice in one object");
    key_ = name;
    return true;
  }
  bool end_object() override { return close(); }

  bool start_array(std::size_t) override {
    if (in_data()) return open(*open_.back()) && write("[");
    const bool is_data = open_.size() == tensor_depth && open_.back()->is_object() && key_ == "data";
    return open(place(is_data ? Json::binary({'['}) : Json::array()));
  }
  bool end_array() override { return (!in_data() || write("]")) && close(); }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();
    throw bad_request("the JSON cannot be read: " + std::string(what.substr(what.find("] ") + 2)),
                      R"(send UTF-8 JSON, with "NaN" and "Infinity" in quotes; if binary data follows it, give )"
                      "its length in Inference-Header-Content-Length");
  }

 private:
  bool in_data() const { return !open_.empty() && open_.back()->is_binary(); }

  bool write(std::string_view text) {
    Json::binary_t& data = open_.back()->get_binary();
    data.insert(data.end(), text.begin(), text.end());
    return true;
  }
  bool element(std::string_view text) { return write(text) && write(","); }

  Json& place(Json value) {
    if (in_data())
      throw bad_request(std::string("a tensor's \"data\" holds a JSON ") + value.type_name(),
                        "give numbers, or true and false");
    if (++values_ > max_values) throw bad_request("the JSON has too many values outside its tensors' \"data\"");
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }
  bool add(Json value) {
    place(std::move(value));
    return true;
  }

  bool open(Json& container) {
    if (open_.size() == max_depth) throw bad_request("the JSON is nested too deeply", "give \"data\" as a flat array");
    open_.push_back(&container);
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  Json& root_;
  std::vector<Json*> open_;  // The arrays and objects that have not ended, outermost first.
  std::string key_;
  std::size_t values_ = 0;
};

}  // namespace

Json parse_request_json(std::string_view text) {
  // The parser would take a NUL for the end, and overlook what follows.
  if (text.find('\0') != std::string_view::npos) {
    throw bad_request(
        "the JSON holds a NUL byte",
        "send UTF-8; if binary data follows the JSON, give its length in Inference-Header-Content-Length");
  }
  Json root;
  RequestBuilder builder(root);
  Json::sax_parse(text, &builder);
  return root;
}

}  // namespace server
