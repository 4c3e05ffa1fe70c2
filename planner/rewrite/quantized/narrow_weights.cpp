// A Tensor has a byte for each integer of 2 or 4 bits. Where no kernel packs such a weight, this does.

#include "base/narrow_types.h"
#include "graph/ops/axes.h"
#include "planner/rewrite/quantized/rewriter.h"

namespace tandem::quantized {
namespace {

class NarrowWeightPacker final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  bool rewrite(const Call& call) override {
    if (!call.is("Dequantize") && !call.is("Gather")) return false;
    const Operand& codes = call.inputs[0];
    if (!is_narrow_integer(codes.dtype()) || !is_fixed(codes) || !is_quantized_weight(codes.type)) return false;
    const bool gathers = call.is("Gather");
    const Shape rows = gathers ? codes.shape() : Shape{codes.type.count()};
    if (rows.back() * bits_of(codes.dtype()) % 8 != 0 || (gathers && axis_of(call) == codes.rank() - 1)) return false;
    const Operand bytes = packed(codes, rows);
    if (gathers) {
      unpacked(add("Gather", {bytes, call.inputs[1]}, {{"axis", std::int64_t{axis_of(call)}}}), {codes.dtype(), rows});
    } else {
      const Operand again = reshaped(unpacked(bytes, {codes.dtype(), rows}), codes.shape());
      add("Dequantize", {again, call.inputs[1], call.inputs[2]}, call.attrs);
    }
    return true;
  }

  // The bytes of each row, with a last axis of 1.
  Operand packed(const Operand& codes, Shape shape) {
    shape.back() = shape.back() * bits_of(codes.dtype()) / 8;
    shape.push_back(1);
    const auto pack = [&] { return std::vector{pack_bits(codes.constant)}; };
    const Call key{.inputs = {codes}, .outputs = {{.type = {DType::uint8}}}};
    return reshaped(
        expander_.add_constant((folding_.cache != nullptr ? folding_.cache->get(key, 0, pack) : pack()).front()),
        shape);
  }

  Operand unpacked(const Operand& bytes, const TensorType& codes) {
    const std::int64_t bits = bits_of(codes.dtype);
    std::vector<std::uint8_t> shifts;
    for (std::int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(static_cast<std::uint8_t>(shift));
    const Operand fields = add("BitField", {bytes, expander_.add_constant(Tensor::of({8 / bits}, shifts))},
                               {{"bits", bits}, {"to", static_cast<std::int64_t>(DType::float32)}});
    Shape rows(bytes.rank() - 1, 0);  // These sizes are kept.
    rows.back() = codes.shape.back();
    return add("Reshape", {add("Cast", {fields}, {{"to", static_cast<std::int64_t>(codes.dtype)}}), list(rows)});
  }
};

}  // namespace

void pack_narrow_weights(TypedGraph& graph, const Folding& folding) { NarrowWeightPacker(graph, folding).run(); }

}  // namespace tandem::quantized
