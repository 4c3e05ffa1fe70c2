#include <tandem/files.h>

#include <catch2/catch_test_macros.hpp>
#include <numeric>

#include "formats/files/raw_bytes.h"
#include "formats/safetensors.h"
#include "tests/formats/support.h"

namespace tandem::test {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& descr, const std::string& shape, const std::string& data) {
  const std::string header = "{'descr': " + descr + ", 'fortran_order': False, 'shape': " + shape + "}\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string safetensors(const std::string& entry, const std::string& data, std::size_t header_bytes = 120) {
  std::string header = R"({"w":{)" + entry + "}}";
  header.resize(header_bytes, ' ');
  return static_cast<char>(header_bytes) + std::string(7, '\0') + header + data;
}

TEST_CASE(".npy files of every type are read, and written byte for byte as NumPy does") {
  const Folder folder;
  for (const Tensor& sample : samples()) {
    const std::string name = to_string(sample.dtype()) + ".npy";
    check_same(load_tensor(fixture(name)), sample);
    save_tensor(folder.path(name), sample);
    CHECK(content_of(folder.path(name)) == content_of(fixture(name)));
  }
}

TEST_CASE("a .npy file's version, axis order and byte order do not change its values") {
  std::vector<std::int32_t> counting(24);
  std::iota(counting.begin(), counting.end(), 0);
  for (const std::string name : {"fortran", "big_endian", "version2", "version3_fortran_big_endian"}) {
    CAPTURE(name);
    check_same(load_tensor(fixture(name + ".npy")), Tensor::of({2, 3, 4}, counting));
  }
}

TEST_CASE("unusual .npy arrays are read") {
  const Folder folder;
  const auto load = [&](const std::string& content) { return load_tensor(folder.put("a.npy", content)); };
  check_same(load(npy("'<i2'", "()", "\1\2")), Tensor::of<std::int16_t>({}, {0x201}));
  check_same(load(npy("'>f4'", "(0, 3)", "")), Tensor::of<float>({0, 3}, {}));
  check_same(load(npy("\"u1\"", "(2L,)", "\7\5")), Tensor::of<std::uint8_t>({2}, {7, 5}));
  check_same(load(npy("'|b1'", "(2,)", "\xff\0"s)), Tensor::of<bool>({2}, {true, false}));
}

TEST_CASE("a one-axis shape is saved as a tuple, and bfloat16 as float32") {
  const Folder folder;
  std::uint16_t bits[] = {0x3f80, 0xc020};
  save_tensor(folder.path("a.npy"), Tensor({DType::bfloat16, {2}}, bits));
  CHECK(content_of(folder.path("a.npy")).find("'shape': (2,)") != std::string::npos);
  check_same(load_tensor(folder.path("a.npy")), Tensor::of<float>({2}, {1, -2.5}));
}

TEST_CASE("a bad tensor file is refused for what it is") {
  using enum ErrorCode;
  const Folder folder;
  const std::vector<std::pair<std::string, Refusal>> cases{
      {"", {"a.npy", "empty", "again"}},
      {"PK\3\4....", {"a.npy", "a zip archive, not a tensor", ".npz"}},
      {"version https://git-lfs.example/spec/v1\n", {"a.npy", "Git LFS pointer", "git lfs pull"}},
      {"\x93NUMPY\1", {"a.npy", "truncated", "again"}},
      {"\x93NUMPY\4\0\0\0"s, {"a.npy", "version 4", "1, 2 or 3", unsupported}},
      {npy("'<f4'", "(2,)", "1234"), {"a.npy", "truncated", "again"}},
      {npy("'<f4'", "(1,)", "12345"), {"a.npy", "5 bytes of data, but float32[1] needs 4", "again"}},
      {npy("'<c8'", "(1,)", ""), {"a.npy", "\"<c8\"", "astype", unsupported}},
      {npy("'|O'", "(1,)", ""), {"a.npy", "\"|O\"", "astype", unsupported}},
      {npy("[('a', '<f4')]", "(1,)", ""), {"a.npy", "structured", "astype", unsupported}},
      {npy("'<f4'", "(x,)", ""), {"a.npy", "header is damaged", "numpy.save"}},
      {npy("'<f4'", "(-1,)", ""), {"a.npy", "negative", "0 or more", invalid_argument}},
      {npy("'<f4'", "(4294967296, 4294967296)", ""), {"a.npy", "too large", "under", invalid_argument}},
  };
  for (const auto& row : cases) check_refusal([&] { load_tensor(folder.put("a.npy", row.first)); }, row.second);

  check_refusal([&] { load_tensor(folder.path("none")); }, {"none", "No such file", "check the path", io});
  check_refusal([&] { load_tensor(folder.path("")); }, {"tandem test", "a directory", "name a file", io});
  check_refusal([&] { save_tensor(folder.path("b.npy"), {}); }, {"b.npy", "never given", "host", invalid_argument});
}

TEST_CASE("safetensors of every type are read, and outlive the file object") {
  for (const Tensor& sample : samples()) {
    const Tensor tensor = SafetensorsFile(fixture("types.safetensors")).find(to_string(sample.dtype()));
    check_same(tensor, sample);
  }
  CHECK_FALSE(SafetensorsFile(fixture("types.safetensors")).find("__metadata__"));
}

TEST_CASE("safetensors are copied only when misaligned") {
  const Folder folder;
  const std::string entry = R"("dtype":"I16","shape":[2],"data_offsets":[0,4])";
  for (const std::size_t header_bytes : {120, 121}) {
    const SafetensorsFile file(folder.put("w", safetensors(entry, "\1\0\2\0"s, header_bytes)));
    const Tensor first = file.find("w");
    check_same(first, Tensor::of<std::int16_t>({2}, {1, 2}));
    CHECK((first.data() == file.find("w").data()) == (header_bytes == 120));
  }
}

TEST_CASE("written safetensors have no gaps, and the widest elements first") {
  std::uint16_t one = 0x3f80;
  const SafetensorsContent content(
      {{"a\"", Tensor::of<std::uint8_t>({1}, {7})}, {"b", Tensor({DType::bfloat16, {}}, &one)}});
  std::string header = R"({"b":{"dtype":"BF16","shape":[],"data_offsets":[0,2]},)"
                       R"("a\"":{"dtype":"U8","shape":[1],"data_offsets":[2,3]}})";
  header.resize(120, ' ');
  std::string written;
  for (const std::string_view piece : content.pieces()) written += piece;
  CHECK(written == "\x78\0\0\0\0\0\0\0"s + header + "\x80\x3f\7");
}

TEST_CASE("bad safetensors are refused") {
  const Folder folder;
  const auto file = [](const std::string& old_part, const std::string& new_part) {
    return safetensors(replaced(R"("dtype":"F32","shape":[1],"data_offsets":[0,4])", old_part, new_part), "1234");
  };
  const std::vector<std::pair<std::string, Refusal>> cases{
      {"", {"w.st", "empty", "again"}},
      {"PK\3\4........", {"w.st", "a zip archive", "checkpoint"}},
      {"some other text", {"w.st", "not a safetensors file", "safetensors library"}},
      {std::string(8, '\xff') + "{}", {"w.st", "truncated", "again"}},
      {file("[0,4]", "[4,8]"), {"w.st, tensor \"w\"", "truncated", "again"}},
      {file("[0,4]", "[9223372036854775807,9223372036854775807]"), {"tensor \"w\"", "truncated", "again"}},
      {file("[0,4]", "[4,0]"), {"w.data_offsets[1]", "it is 0", "4 or more"}},
      {file("[0,4]", "[0]"), {"w.data_offsets", "not a start and an end", "again"}},
      {file("[1]", "[2]"), {"tensor \"w\"", "4 bytes of data, but float32[2] needs 8", "again"}},
      {file("[1]", "[-1]"), {"w.shape[0]", "it is -1", "0 or more"}},
      {file("F32", "C64"), {"tensor \"w\"", "C64", "integer type", ErrorCode::unsupported}},
  };
  for (const auto& row : cases) {
    check_refusal([&] { SafetensorsFile(folder.put("w.st", row.first)).find("w"); }, row.second);
  }
}

TEST_CASE("no damaged tensor file crashes its reader") {
  const Folder folder;
  const std::string path = folder.path("damaged");
  for (const char* name : {"float64.npy", "version3_fortran_big_endian.npy"}) {
    check_survives_damage(content_of(fixture(name)), path, [&] { load_tensor(path); });
  }
  check_survives_damage(content_of(fixture("types.safetensors")), path, [&] {
    const SafetensorsFile file(path);
    for (const Tensor& sample : samples()) {
      if (const Tensor tensor = file.find(to_string(sample.dtype())))
        tensor_from_bytes(tensor.type(), bytes_of(tensor));
    }
  });
}

}  // namespace
}  // namespace tandem::test
