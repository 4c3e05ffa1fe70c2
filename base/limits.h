// The largest sizes that a file may ask for, as docs/limits.md states them. A release never lowers one.
#pragma once

#include <tandem/error.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tandem::limits {

struct Limit {
  std::uint64_t most;
  std::string_view unit;
  std::string_view mend;
  ErrorCode code = ErrorCode::invalid_model;

  // Throws for more than `most`.
  void require(std::uint64_t amount) const;
};

inline constexpr Limit file_bytes{std::uint64_t{1} << 40, "bytes in a file", "check that it is the right file"};
inline constexpr Limit json_bytes{256 << 20, "bytes of JSON", "keep large tensors in a file of weights"};
inline constexpr Limit onnx_bytes{(1U << 31) - 1, "bytes of ONNX", "save large tensors as external data"};

// Each costs a hundred bytes or more once it is parsed. They are JSON's values, and ONNX's messages and strings.
inline constexpr Limit parsed_values{8'000'000, "values in a file", "keep large tensors in a file of weights"};
inline constexpr Limit nesting{64, "levels of nesting", "nest less"};

inline constexpr Limit nodes{1'000'000, "nodes", "split the model"};
inline constexpr Limit devices{64, "devices", "use fewer"};
inline constexpr Limit name_bytes{16'384, "bytes in a name", "shorten it"};
inline constexpr Limit inlined_bytes{256 << 20, "bytes of inlined functions and branches", "split the model"};

inline constexpr Limit rank{64, "axes", "reshape it to fewer", ErrorCode::invalid_argument};  // As in NumPy.
inline constexpr std::size_t tensor_bytes = std::size_t{1} << 40;  // Millions of them add up without overflow.

// A fuzzer must reach these without the memory and the time that a real model may take.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
inline constexpr int scale_down = 10;
#else
inline constexpr int scale_down = 0;
#endif

// A TVM graph names its values by number, so it can use a long name many times.
inline constexpr Limit used_name_bytes{256 << (20 - scale_down), "bytes of names, counted at each use", "shorten them"};

// The constants that are computed or copied before a run, all together, for a model with so many bytes of weights.
constexpr Limit made_bytes(std::uint64_t weight_bytes = 0) {
  return {(std::uint64_t{1} << (31 - scale_down)) + 8 * weight_bytes, "bytes of constants to make before a run",
          "check the shapes; store so large a constant as a weight, or give it as an input"};
}

// The arithmetic that goes into them.
constexpr Limit folded_operations(std::uint64_t weight_bytes) {
  return {(std::uint64_t{1} << (33 - scale_down)) + 1024 * weight_bytes, "operations on constants to do before a run",
          "check the shapes; store the result as a weight"};
}

}  // namespace tandem::limits
