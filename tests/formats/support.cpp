#include "tests/formats/support.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <limits>
#include <random>

namespace tandem::test {
namespace {

template <class T>
Tensor sample() {
  return Tensor::of<T>({2, 3}, {0, 1, 2, 3, std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max()});
}

void write(const std::string& path, const std::string& content) {
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << content;
}

std::string damage(std::string content, std::mt19937& random) {
  const std::vector<std::string> pieces{"9223372036854775807", "-1", "0", "[", "]", "\"", "null", "{}",
                                        "\xff\xff\xff\x7f"};
  for (int edits = 1 + static_cast<int>(random() % 2); edits > 0 && !content.empty(); --edits) {
    const std::size_t at = random() % content.size();
    switch (random() % 6) {
      case 0:
        content.resize(at);
        break;
      case 1:
        content.erase(at, 1 + random() % 8);
        break;
      case 2:
        content.insert(at, pieces[random() % pieces.size()]);
        break;
      case 3:
        content[at] = static_cast<char>(random());
        break;
      case 4:
        content[at] = content[random() % content.size()];
        break;
      default:
        content[at] = static_cast<char>(content[at] ^ (1 << random() % 4));
    }
  }
  return content;
}

}  // namespace

Folder::Folder() {
  std::string pattern = std::filesystem::temp_directory_path() / "tandem test XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  root_ = pattern;
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string Folder::put(const std::string& name, const std::string& content) const {
  write(path(name), content);
  return path(name);
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(root_)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::string fixture(const std::string& name) { return TANDEM_TEST_DATA "/formats/" + name; }

std::string content_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string replaced(std::string text, const std::string& old_part, const std::string& new_part) {
  CAPTURE(old_part);
  REQUIRE(text.find(old_part) != std::string::npos);
  return text.replace(text.find(old_part), old_part.size(), new_part);
}

void check_refusal(const std::function<void()>& work, const Refusal& expected) {
  using Catch::Matchers::ContainsSubstring;
  try {
    work();
    FAIL_CHECK("accepted, instead of: " << expected.cause);
  } catch (const Error& error) {
    CAPTURE(error.what());
    CHECK_THAT(error.where(), ContainsSubstring(expected.where));
    CHECK_THAT(error.cause(), ContainsSubstring(expected.cause));
    CHECK_THAT(error.mend(), ContainsSubstring(expected.mend));
    CHECK(error.code() == expected.code);
  }
}

std::vector<Tensor> samples() {
  static std::uint16_t halves[] = {0, 0x3c00, 0x4000, 0x4200, 0xfbff, 0x7bff};
  return {Tensor::of<bool>({2, 3}, {false, true, true, true, false, true}),
          Tensor({DType::float16, {2, 3}}, halves),
          sample<float>(),
          sample<double>(),
          sample<std::int8_t>(),
          sample<std::int16_t>(),
          sample<std::int32_t>(),
          sample<std::int64_t>(),
          sample<std::uint8_t>(),
          sample<std::uint16_t>(),
          sample<std::uint32_t>(),
          sample<std::uint64_t>()};
}

void check_same(const Tensor& actual, const Tensor& expected) {
  const auto bytes = [](const Tensor& tensor) {
    const auto* first = reinterpret_cast<const unsigned char*>(tensor.data());
    return std::vector<int>(first, first + tensor.bytes());
  };
  REQUIRE(actual);
  CHECK(to_string(actual.type()) == to_string(expected.type()));
  CHECK(bytes(actual) == bytes(expected));
}

const Value& value_named(const Graph& graph, const std::string& name) {
  CAPTURE(name);
  const auto value = std::ranges::find(graph.values, name, &Value::name);
  REQUIRE(value != graph.values.end());
  return *value;
}

void check_survives_damage(const std::string& content, const std::string& path, const std::function<void()>& read) {
  constexpr int trials = 500;
  int refused = 0;
  for (int seed = 0; seed < trials; ++seed) {
    CAPTURE(path, seed);
    std::mt19937 random(seed);
    write(path, damage(content, random));
    try {
      read();
    } catch (const Error& error) {
      CAPTURE(error.what());
      REQUIRE_FALSE(error.where().empty());
      REQUIRE_FALSE(error.mend().empty());
      ++refused;
    }
  }
  CHECK(refused > 0);
  CHECK(refused < trials);
}

}  // namespace tandem::test
