#include "tests/fuzz/json_mutations.h"

#include <array>

#include "formats/files/raw_bytes.h"

namespace tandem::fuzz {
namespace {

struct Place {
  std::string key;  // Of the nearest member that holds the value.
  Document* value;
};

void gather_places(Document& value, const std::string& key, std::vector<Place>& places) {
  places.push_back({key, &value});
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    gather_places(*item, value.is_object() ? item.key() : key, places);
    // The elements of a constant must not crowd out the rest.
    if (key == "values" && value.is_array() && item - value.begin() == 7) return;
  }
}

std::vector<Place> places_in(Document& document) {
  std::vector<Place> places;
  gather_places(document, "", places);
  return places;
}

Document any_word(Random& random) {
  static constexpr std::array words{"",        "cpu",     "cuda",  "cuda:1",   "sim",     "sim:63", "gpu:2147483647",
                                    "float16", "float64", "uint8", "int64",    "bool",    "BF16",   "I64",
                                    "U8",      "F32",     "batch", "measured", "\x1b[0m", "é"};
  return pick(words, random);
}

void change_list(Document& list, Random& random) {
  if (list.empty()) return list.push_back(any_integer(random));
  const auto at = list.begin() + static_cast<std::ptrdiff_t>(random() % list.size());
  switch (random() % 3) {
    case 0:
      list.erase(at);
      break;
    case 1:
      list.insert(at, one_in(20, random) && at->is_primitive() ? 40 : 1, Document(pick(list, random)));
      break;
    default:
      std::swap(*at, pick(list, random));
  }
}

void change_object(Document& object, Random& random) {
  if (object.empty()) return;
  const std::string key = std::next(object.begin(), static_cast<std::ptrdiff_t>(random() % object.size())).key();
  const Document value = object[key];
  if (one_in(2, random)) object.erase(key);
  if (one_in(2, random)) object[any_word(random).get<std::string>()] = value;
}

}  // namespace

std::int64_t any_integer(Random& random) {
  static constexpr std::array bits{4, 5, 6, 7, 8, 10, 12, 15, 16, 20, 22, 24, 30, 31, 32, 33, 40, 44, 45, 62, 63};
  if (!one_in(3, random)) return static_cast<std::int64_t>(random() % (one_in(3, random) ? 18 : 5));
  if (one_in(4, random)) return -1 - static_cast<std::int64_t>(random() % 4);
  const std::uint64_t edge = (std::uint64_t{1} << pick(bits, random)) - random() % 2;
  return static_cast<std::int64_t>(one_in(6, random) ? -edge : edge);
}

Document any_real(Random& random) {
  static const Document edges{"nan", "inf", "-inf", -0.0, 1e-45, 1e-30, 1e-9, 1e-3, 0.5, -1.5, 1e9, 1e18, 3e38, 1e308};
  return one_in(3, random) ? Document(any_integer(random)) : pick(edges, random);
}

void change_value(Document& document, Random& random) {
  const std::vector<Place> places = places_in(document);
  const Place& place = pick(places, random);
  Document& value = *place.value;
  if (one_in(30, random)) {
    value = one_in(4, random) ? Document() : Document(*pick(places, random).value);
  } else if (value.is_number()) {
    value = value.is_number_float() || one_in(10, random) ? any_real(random) : Document(any_integer(random));
  } else if (value.is_array()) {
    change_list(value, random);
  } else if (value.is_object()) {
    change_object(value, random);
  } else {
    std::vector<Place> alike = places;
    std::erase_if(alike, [&](const Place& other) { return other.key != place.key || other.value->is_structured(); });
    value = one_in(4, random) ? any_word(random) : Document(*pick(alike, random).value);
  }
}

void change_size_everywhere(Document& document, Random& random) {
  std::vector<Place> sizes = places_in(document);
  std::erase_if(sizes, [](const Place& place) { return place.key != "shape" || !place.value->is_number(); });
  const Document old = *pick(sizes, random).value;
  const std::int64_t fresh = any_integer(random);
  for (const Place& size : sizes) {
    if (*size.value == old) *size.value = fresh;
  }
}

std::optional<std::string> after_changes(std::string_view text, Random& random,
                                         const std::function<void(Document&, Random&)>& change) {
  const auto limit_depth = [](int depth, Document::parse_event_t, Document&) { return depth < 10; };
  Document document = Document::parse(text, limit_depth, false);
  if (!document.is_object()) return std::nullopt;
  do {
    try {
      change(document, random);
    } catch (const std::exception&) {
      change_value(document, random);
    }
  } while (one_in(3, random));
  return document.dump();
}

std::optional<std::string> mutate_json(std::string_view text, Random& random) {
  return after_changes(text, random, change_value);
}

std::optional<std::string> mutate_safetensors(std::string_view bytes, Random& random) {
  const std::uint64_t length = read_little_endian(bytes);
  if (bytes.size() < sizeof length || length > bytes.size() - sizeof length) return std::nullopt;
  const std::optional<std::string> header = mutate_json(bytes.substr(sizeof length, length), random);
  if (!header) return std::nullopt;
  return little_endian(header->size(), sizeof length) + *header + std::string(bytes.substr(sizeof length + length));
}

}  // namespace tandem::fuzz
