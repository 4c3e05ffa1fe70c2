#include "elements.h"

#include <simdjson.h>

#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

#include "request_json.h"

namespace server {
namespace {

static_assert(std::endian::native == std::endian::little, "binary tensors are copied as they are");

// Calls `use` with a span of the elements.
template <class Use>
void with_elements(const tandem::Tensor& tensor, Use use) {
  switch (tensor.dtype()) {
    using enum tandem::DType;
      // clang-format off
    case boolean: return use(tensor.values<bool>());
    case uint8:   return use(tensor.values<std::uint8_t>());
    case uint16:  return use(tensor.values<std::uint16_t>());
    case uint32:  return use(tensor.values<std::uint32_t>());
    case uint64:  return use(tensor.values<std::uint64_t>());
    case int8:    return use(tensor.values<std::int8_t>());
    case int16:   return use(tensor.values<std::int16_t>());
    case int32:   return use(tensor.values<std::int32_t>());
    case int64:   return use(tensor.values<std::int64_t>());
    case float32: return use(tensor.values<float>());
    case float64: return use(tensor.values<double>());
      // clang-format on
    default:
      throw bad_request(to_string(tensor.dtype()) + " has no form in JSON", "use binary tensor data");
  }
}

// from_chars refuses a real that would round to infinity or to zero, and an integer that is out of range.
template <class T>
bool parse_element(std::string_view word, T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    value = word == "true";
    return value || word == "false";
  } else {
    const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), value);
    return failure == std::errc{} && end == word.data() + word.size();
  }
}

template <class T>
std::string format_element(T value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(value);
  } else {
    if (std::isnan(value)) return R"("NaN")";
    if (std::isinf(value)) return value > 0 ? R"("Infinity")" : R"("-Infinity")";
    std::array<char, 32> buffer{};
    const std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;  // Clients would read -0 as 0.
  }
}

// A real is at most as long as a sign, its digits, a point and an exponent, and then may get ".0".
template <class T>
std::size_t longest_element() {
  using Limits = std::numeric_limits<T>;
  if (std::is_floating_point_v<T>)
    return 2 + Limits::max_digits10 + 2 + std::to_string(Limits::max_exponent10).size() + 2;
  return std::max(format_element(Limits::min()).size(), format_element(Limits::max()).size());
}

template <class T>
std::string what_fits() {
  using Limits = std::numeric_limits<T>;
  if (std::is_same_v<T, bool>) return "true or false";
  if (std::is_integral_v<T>) {
    return "an integer from " + format_element(Limits::min()) + " to " + format_element(Limits::max()) +
           ", in digits alone";
  }
  return "0, or a magnitude from " + format_element(Limits::denorm_min()) + " to " + format_element(Limits::max());
}

tandem::Error wrong_layout(const tandem::TensorType& type) {
  return bad_request("\"data\" does not have the shape " + tandem::to_string(type.shape),
                     "give " + std::to_string(type.count()) + " elements, flat or nested as the shape is");
}

// An element as it was written, so that it is rounded only once.
std::string_view word_of(simdjson::ondemand::value element, const tandem::TensorType& type) {
  using enum simdjson::ondemand::json_type;
  const simdjson::ondemand::json_type kind = element.type();
  if (kind == array) throw wrong_layout(type);
  std::string_view word = kind == string ? element.get_string().value() : element.raw_json_token();
  word = word.substr(0, word.find_last_not_of(" \t\r\n") + 1);
  if (kind == string && (word == "NaN" || word == "Infinity" || word == "-Infinity")) return word;
  if (kind == boolean || (kind == number && word.back() >= '0' && word.back() <= '9')) return word;
  if (kind != string && kind != null && kind != object) throw unreadable_json(std::string(word) + " is not a number");
  throw bad_request(std::string("\"data\" holds a JSON ") + (kind == string ? "string"
                                                             : kind == null ? "null"
                                                                            : "object"),
                    "give numbers, or true and false");
}

// Reads one array of `shape` into `values`, from `done` on.
template <class T>
void read_array(simdjson::ondemand::value array, std::span<const std::int64_t> shape, const tandem::TensorType& type,
                std::span<T> values, std::size_t& done) {
  if (array.type().value() != simdjson::ondemand::json_type::array) throw wrong_layout(type);
  std::int64_t count = 0;
  for (auto item : array.get_array()) {
    if (++count > shape[0]) throw wrong_layout(type);
    if (shape.size() > 1) {
      read_array(item.value(), shape.subspan(1), type, values, done);
    } else if (const std::string_view word = word_of(item.value(), type); parse_element(word, values[done])) {
      ++done;
    } else {
      throw bad_request(
          "element " + std::to_string(done) + ", " + std::string(word) + ", does not fit " + to_string(type.dtype),
          "give " + what_fits<T>());
    }
  }
  if (count < shape[0]) throw wrong_layout(type);
}

}  // namespace

tandem::Tensor tensor_from_bytes(const tandem::TensorType& type, std::string_view bytes) {
  if (bytes.size() != type.bytes()) {
    throw bad_request(to_string(type) + " takes " + std::to_string(type.bytes()) +
                      " bytes, but \"binary_data_size\" is " + std::to_string(bytes.size()));
  }
  if (type.dtype == tandem::DType::boolean && std::ranges::any_of(bytes, [](unsigned char byte) { return byte > 1; })) {
    throw bad_request("a byte of its data is neither 0 nor 1");
  }
  tandem::Tensor tensor(type);
  std::ranges::copy(bytes, reinterpret_cast<char*>(tensor.data()));
  return tensor;
}

tandem::Tensor tensor_from_text(const tandem::TensorType& type, std::string_view text) {
  const std::int64_t count = type.count();
  if (count > std::ssize(text) / 2) throw wrong_layout(type);  // Before the shape is trusted with memory.
  const bool is_nested = type.rank() > 1 && text.find('[', 1) != std::string_view::npos;
  tandem::Tensor tensor(type);
  try {
    const simdjson::padded_string padded(text);
    simdjson::ondemand::parser parser;
    simdjson::ondemand::document document = parser.iterate(padded);
    std::size_t done = 0;
    with_elements(tensor, [&](auto values) {
      read_array(document.get_value(), is_nested ? type.shape : tandem::Shape{count}, type, values, done);
    });
  } catch (const simdjson::simdjson_error& error) {
    throw unreadable_json(error.what());
  }
  return tensor;
}

std::size_t most_encoded_bytes(const tandem::TensorType& type, bool binary) {
  if (binary) return type.bytes();
  std::size_t each = 0;
  with_elements(tandem::Tensor({type.dtype, {0}}, nullptr),
                [&]<class T>(std::span<T>) { each = longest_element<T>(); });
  return (each + 1) * type.count();
}

void append_json_array(const tandem::Tensor& tensor, std::string& text, const std::function<void()>& checkpoint) {
  constexpr std::size_t piece = 1 << 15;
  text += '[';
  with_elements(tensor, [&](auto values) {
    for (std::size_t index = 0; index < values.size(); ++index) {
      if (index % piece == 0) checkpoint();
      if (index > 0) text += ',';
      text += format_element(values[index]);
    }
  });
  text += ']';
}

void append_bytes(const tandem::Tensor& tensor, std::string& bytes, const std::function<void()>& checkpoint) {
  constexpr std::size_t piece = 4 << 20;
  const std::string_view all(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  for (std::size_t done = 0; done < all.size(); done += piece) {
    checkpoint();
    bytes += all.substr(done, piece);
  }
}

}  // namespace server
