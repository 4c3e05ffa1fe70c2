// How TVM's generated code, of versions 0.5 to 0.19, calls and is called.
#pragma once

#include <cstdint>
#include <span>

#include "base/type_code.h"

namespace tandem::tvm {

// What the code assumes of every tensor and workspace, and never checks. Some versions ask for only 64.
inline constexpr std::size_t data_alignment = 128;

// DLPack's DLTensor.
struct TensorHeader {
  std::byte* data = nullptr;
  DeviceType device_type = DeviceType::cpu;
  std::int32_t device_index = 0;
  std::int32_t rank = 0;
  TypeCode dtype = {};
  const std::int64_t* shape = nullptr;
  const std::int64_t* strides = nullptr;
  std::uint64_t byte_offset = 0;
};
static_assert(sizeof(TensorHeader) == 48);

union Argument {
  std::int64_t integer;
  double real;
  void* pointer;
  const char* text;
};

enum class Tag : std::int32_t {
  integer = 0,
  unsigned_integer = 1,
  pointer = 3,
  null = 4,
  tensor = 7,
  text = 11,
  flag = 15
};

// Older code takes only the first three.
using EntryPoint = int (*)(Argument* arguments, Tag* tags, int count, Argument* result, Tag* result_tag,
                           void* resource);

// What the code passes to a function of the runtime. A getter throws for an argument that is missing or of another
// kind.
struct Arguments {
  std::span<const Argument> values;
  const Tag* tags = nullptr;

  std::int64_t integer(std::size_t index) const;
  std::string_view text(std::size_t index) const;
  const TensorHeader& tensor(std::size_t index) const;
};

}  // namespace tandem::tvm
