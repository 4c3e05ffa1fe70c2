#include "tests/conformance/operator_cases.h"

namespace tandem::test {
namespace {

template <class T>
Tensor tensor_of(const Shape& shape, const std::vector<int>& values) {
  return Tensor::of(shape, std::vector<T>(values.begin(), values.end()));
}

constexpr auto u8 = tensor_of<std::uint8_t>;
constexpr auto i8 = tensor_of<std::int8_t>;
constexpr auto i32 = tensor_of<std::int32_t>;

Tensor f32(const Shape& shape, const Floats& values) { return Tensor::of(shape, values); }
Tensor scale(float value) { return f32({}, {value}); }
Tensor zero(int value) { return u8({}, {value}); }

Tensor narrow(DType dtype, const Shape& shape, const std::vector<int>& bytes) {
  const auto stored = std::make_shared<Tensor>(u8(shape, bytes));
  return {{dtype, shape}, stored->data(), stored};
}

// Rows of 16, with these at their starts.
Tensor rows_of_16(const std::vector<Floats>& starts) {
  Floats all;
  for (Floats row : starts) {
    row.resize(16);
    all.insert(all.end(), row.begin(), row.end());
  }
  return f32({std::ssize(starts), 16}, all);
}

}  // namespace

std::vector<OperatorCase> quantized_cases() {
  const std::string ms = "com.microsoft.";
  const Tensor ties = f32({6}, {1, 3, -1, 1000, -INFINITY, NAN});
  // Less their zero points of 1 and of 0, they are [[0,1],[2,254]] and [[1,-128],[2,127]].
  const Tensor a = u8({2, 2}, {1, 2, 3, 255});
  const Tensor b = i8({2, 2}, {1, -128, 2, 127});
  const Tensor none = i8({}, {0});
  const Tensor image = u8({1, 1, 2, 2}, {11, 12, 13, 18});
  const Tensor filter = u8({1, 1, 1, 2}, {3, 5});
  const Attributes padded{
      {"pads", Ints{0, 1, 0, 0}}, {"kernel_shape", Ints{1, 2}}, {"strides", Ints{1, 1}}, {"dilations", Ints{1, 1}}};
  Attributes padded_last = padded;
  padded_last.set("channels_last", std::int64_t{1});
  // Two columns, whose codes start 1, 2, 3 and 15, 0, 8.
  const std::vector<int> nibbles{0x21, 0x03, 0, 0, 0, 0, 0, 0, 0x0f, 0x08, 0, 0, 0, 0, 0, 0};
  const Attributes blocks{{"K", 16}, {"N", 2}, {"block_size", 16}};
  Attributes bnb4 = blocks;
  bnb4.set("quant_type", std::int64_t{0});
  const Tensor row = rows_of_16({{1, 10, 100}});
  Floats looked_up(16, -16);
  std::ranges::copy(Floats{14, -16, 0}, looked_up.begin());
  return {
      {"QuantizeLinear", {ties, scale(2), zero(5)}, {u8({6}, {5, 7, 5, 255, 0, 0})}},
      {ms + "QuantizeLinear", {ties, scale(2), i8({}, {-1})}, {i8({6}, {-1, 1, -1, 127, -128, -128})}},
      {"QuantizeLinear",
       {f32({3}, {1, 17, 1e6}), scale(1), narrow(DType::float8_e4m3fn, {}, {0})},
       {narrow(DType::float8_e4m3fn, {3}, {0x38, 0x58, 0x7e})}},
      {"DequantizeLinear", {a, f32({2}, {2, 0.5}), u8({2}, {1, 5})}, {f32({2, 2}, {0, -1.5, 4, 125})}},
      {"DequantizeLinear",
       {narrow(DType::int4, {1, 3}, {-8, 7, 3}), f32({1, 2}, {2, 10})},
       {f32({1, 3}, {-16, 14, 30})},
       {{"block_size", 2}}},
      {ms + "DequantizeLinear", {i32({2}, {-7, 1 << 30}), scale(0.5)}, {f32({2}, {-3.5, 1 << 29})}},
      {"DynamicQuantizeLinear", {f32({3}, {-5, 1.25, 122.5})}, {u8({3}, {0, 12, 255}), scale(0.5), zero(10)}},
      {"DynamicQuantizeLinear", {f32({2}, {0, 0})}, {u8({2}, {0, 0}), scale(1), zero(0)}},
      {"MatMulInteger", {a, b, zero(1)}, {i32({2, 2}, {2, 127, 510, 32002})}},
      {"MatMulInteger", {a, b, u8({2}, {1, 3}), i8({2}, {1, 0})}, {i32({2, 2}, {1, 127, 252, 32004})}},
      {"ConvInteger", {image, filter, zero(10), zero(1)}, {i32({1, 1, 2, 2}, {4, 10, 12, 38})}, padded},
      {"QLinearConv",
       {image, scale(0.5), zero(10), filter, scale(2), zero(1), scale(2), zero(100), i32({1}, {-20})},
       {u8({1, 1, 2, 2}, {92, 95, 96, 109})},
       padded},
      {ms + "QLinearConv",
       {u8({1, 2, 2, 1}, {11, 12, 13, 18}), scale(0.5), zero(10), filter, scale(2), zero(1), scale(2), zero(100)},
       {u8({1, 2, 2, 1}, {102, 105, 106, 119})},
       padded_last},
      {"QLinearMatMul",
       {a, scale(0.5), zero(1), b, f32({2}, {1, 0.25}), i8({2}, {0, 0}), scale(1), zero(0)},
       {u8({2, 2}, {1, 16, 255, 255})}},
      {ms + "QGemm",
       {a, scale(0.5), zero(1), b, scale(1), none, i32({2}, {2, -2})},
       {f32({2, 2}, {4, 125, 512, 32000})},
       {{"alpha", 2.0F}}},
      {ms + "MatMulIntegerToFloat",
       {a, b, scale(2), f32({2}, {1, 0.5}), zero(1), {}, f32({2}, {1, -1})},
       {f32({2, 2}, {5, 126, 1021, 32001})}},
      {ms + "DynamicQuantizeMatMul", {f32({1, 2}, {1.2F, 255}), b, scale(2)}, {f32({1, 2}, {1022, 64514})}},
      {ms + "QLinearAdd",
       {a, scale(1), zero(1), u8({2}, {4, 8}), scale(0.5), {}, scale(2), zero(3)},
       {u8({2, 2}, {4, 5, 5, 132})}},
      {ms + "QLinearMul",
       {a, scale(1), zero(1), u8({2}, {4, 8}), scale(0.5), {}, scale(2), zero(3)},
       {u8({2, 2}, {3, 5, 5, 255})}},
      {ms + "QLinearSigmoid", {u8({3}, {0, 100, 200}), scale(1), zero(100), scale(0.01F)}, {u8({3}, {0, 50, 100})}},
      {ms + "QLinearLeakyRelu", {i8({2}, {-40, 40}), scale(1), {}, scale(2)}, {i8({2}, {-5, 20})}, {{"alpha", 0.25F}}},
      {ms + "QLinearSoftmax",
       {u8({1, 2, 2}, {9, 9, 9, 9}), scale(1), {}, scale(0.01F)},
       {u8({1, 2, 2}, {25, 25, 25, 25})},
       {{"axis", 1}, {"opset", 12}}},
      {ms + "QLinearConcat",
       {scale(2), zero(1), u8({1}, {7}), scale(2), zero(1), u8({1}, {8}), scale(1), zero(0)},
       {u8({2}, {7, 5})},
       {{"axis", 0}}},
      {ms + "QLinearWhere",
       {Tensor::of<bool>({2}, {true, false}), u8({1}, {7}), scale(2), zero(1), u8({1}, {8}), scale(1), zero(0),
        scale(2), zero(1)},
       {u8({2}, {7, 5})}},
      {ms + "QLinearGlobalAveragePool", {image, scale(2), zero(10), scale(1), zero(1)}, {u8({1, 1, 1, 1}, {8})}},
      {ms + "QLinearAveragePool",
       {image, scale(2), zero(10), scale(1), zero(1)},
       {u8({1, 1, 1, 2}, {5, 11})},
       {{"kernel_shape", Ints{2, 1}}, {"pads", Ints(4)}, {"strides", Ints{1, 1}}}},
      {ms + "QLinearReduceMean",
       {image, scale(2), zero(10), scale(1)},
       {u8({1, 1, 2}, {3, 11})},
       {{"axes", Ints{3}}, {"keepdims", 0}}},
      {ms + "MatMulNBits", {row, u8({2, 1, 8}, nibbles), f32({2}, {1, -2})}, {f32({1, 2}, {-567, 146})}, blocks},
      {ms + "MatMulNBits",
       {row, u8({2, 1, 8}, nibbles), f32({2}, {1, -2}), u8({2}, {1, 0}), {}, f32({2}, {1, 2})},
       {f32({1, 2}, {211, -1628})},
       blocks},
      // Its codes start 2, 1, 0, 3 and 0, 15, 0, 8.
      {ms + "MatMulBnb4",
       {rows_of_16({{3, 192, 5, 7}}), u8({16}, nibbles), f32({2}, {1, 2})},
       {f32({1, 2}, {10, -96})},
       bnb4},
      {ms + "GatherBlockQuantized",
       {u8({2, 8}, nibbles), i32({1}, {-1}), f32({2, 1}, {1, 2})},
       {f32({1, 16}, looked_up)},
       {{"block_size", 16}}},
  };
}

}  // namespace tandem::test
