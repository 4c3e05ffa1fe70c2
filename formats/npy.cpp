#include "formats/npy.h"

#include <charconv>
#include <utility>

#include "base/layout.h"
#include "base/limits.h"
#include "base/narrow_types.h"
#include "base/reals.h"
#include "base/text.h"
#include "base/type_code.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t length_offset = magic.size() + 2;  // After the version.
constexpr std::size_t data_alignment = 64;

// Such as "f4". NumPy has no bfloat16, and no narrow types.
std::string numpy_code(DType dtype) {
  return dtype == DType::bfloat16 || is_narrow(dtype) ? "" : concat(to_string(dtype).front(), size_of(dtype));
}

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() && {
    std::vector<std::string_view> missing{"descr", "fortran_order", "shape"};
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      if (std::erase(missing, key) == 0) throw damaged();
      expect(":");
      if (key == "descr") read_dtype();
      if (key == "fortran_order") read_order();
      if (key == "shape") read_shape();
      accept(",");
    }
    if (!missing.empty()) throw damaged();
    return std::move(header_);
  }

 private:
  static Error damaged() {
    return Error({.cause = "the .npy header is damaged", .mend = "save the array again with numpy.save"});
  }

  static Error unsupported_type(std::string_view name) {
    return Error({.code = ErrorCode::unsupported,
                  .cause = concat("the element type ", name, " is not supported"),
                  .mend = "convert the array with astype to float16, float32, float64, an integer type or bool"});
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) throw damaged();
  }

  std::string_view quoted() {
    const bool single = accept("'");
    if (!single) expect("\"");
    const std::string_view text = rest_.substr(0, rest_.find(single ? '\'' : '"'));
    rest_.remove_prefix(text.size());
    expect(single ? "'" : "\"");
    return text;
  }

  void read_dtype() {
    if (accept("[")) throw unsupported_type("of a structured array");
    const std::string_view descr = quoted();
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto known = find_dtype([&](DType dtype) { return !code.empty() && numpy_code(dtype) == code; });
    if (!known) throw unsupported_type(quote(descr));
    header_.type.dtype = *known;
    header_.big_endian = descr.starts_with('>');
  }

  void read_order() {
    header_.fortran_order = accept("True");
    if (!header_.fortran_order) expect("False");
  }

  void read_shape() {
    expect("(");
    while (!accept(")")) {
      std::int64_t size = 0;
      const auto [end, failure] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (failure != std::errc{}) throw damaged();
      header_.type.shape.push_back(size);
      limits::rank.require(header_.type.shape.size());
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 wrote long integers so.
      accept(",");
    }
  }

  std::string_view rest_;
  Header header_;
};

Tensor from_fortran_order(const Tensor& source) {
  Strides strides = row_major({source.shape().rbegin(), source.shape().rend()});
  std::ranges::reverse(strides);
  Tensor result(source.type());
  copy_strided(source.type(), source.data(), strides, result.data(), row_major(source.shape()));
  return result;
}

void swap_byte_order(const Tensor& tensor) {
  const std::size_t width = size_of(tensor.dtype());
  std::byte* const end = tensor.data() + tensor.bytes();
  for (std::byte* element = tensor.data(); element != end; element += width) std::reverse(element, element + width);
}

std::string header_for(const TensorType& type) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : type.shape) sizes.push_back(std::to_string(size));
  std::string text = concat("{'descr': '", size_of(type.dtype) == 1 ? '|' : '<', numpy_code(type.dtype),
                            "', 'fortran_order': False, 'shape': (", join(sizes), sizes.size() == 1 ? "," : "", "), }");
  while ((length_offset + 2 + text.size() + 1) % data_alignment != 0) text += ' ';
  text += '\n';
  return concat(magic, '\1', '\0', little_endian(text.size(), 2), text);
}

}  // namespace

bool is_npy(const MappedFile& file) { return file.bytes().starts_with(magic); }

Tensor read_npy(const MappedFile& file) {
  const std::uint64_t version = read_little_endian(file.slice(magic.size(), 1));
  if (version < 1 || version > 3) {
    throw Error({.code = ErrorCode::unsupported,
                 .cause = concat("version ", version, " of the .npy format is unknown"),
                 .mend = "save the array in version 1, 2 or 3"});
  }
  const std::size_t length_bytes = version == 1 ? 2 : 4;
  const std::uint64_t header_bytes = read_little_endian(file.slice(length_offset, length_bytes));
  const Header header = HeaderParser(file.slice(length_offset + length_bytes, header_bytes)).parse();

  const std::uint64_t start = length_offset + length_bytes + header_bytes;
  const std::uint64_t length = std::max<std::uint64_t>(header.type.bytes(), file.bytes().size() - start);
  const Tensor tensor = tensor_from_bytes(header.type, file.slice(start, length));
  if (header.big_endian) swap_byte_order(tensor);
  return header.fortran_order ? from_fortran_order(tensor) : tensor;
}

void write_npy(FileTransaction& files, const std::string& path, const Tensor& tensor) {
  Tensor stored;
  std::string header;
  std::string_view data;
  located([&] { return printable(path); },
          [&] {
            bytes_of(tensor);  // Refuses what is not in host memory.
            stored = tensor.dtype() == DType::bfloat16 ? convert_reals(tensor, DType::float32) : widened(tensor);
            data = bytes_of(stored);
            header = header_for(stored.type());
          });
  files.write(path, {header, data});
}

}  // namespace tandem
