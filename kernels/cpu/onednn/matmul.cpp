#include "base/text.h"
#include "graph/flops.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/onednn/kernel_builder.h"
#include "kernels/matrix_product.h"

namespace tandem::cpu {
namespace {

using namespace onednn;

// oneDNN's favourite layout for weights varies with the rows. Asking for this many gives all shapes one stored form.
constexpr std::int64_t typical_rows = 128;

bool packs_weights(const Call& call) { return call.inputs[1].constant && call.inputs[1].rank() == 2; }

std::optional<Epilogue> match_matmul(const Group& group) {
  const Call& call = group.front();
  if ((!call.is("Gemm") && !call.is("MatMul")) || call.outputs[0].dtype() != DType::float32) return std::nullopt;
  const Shape& a = call.inputs[0].shape();
  const std::int64_t depth = call.is("Gemm") && call.attrs.flag("transA") ? a.front() : a.back();
  if (static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(depth) <= least_work) return std::nullopt;
  std::optional<Epilogue> epilogue = match_epilogue(group);
  if (!epilogue || packs_weights(call) || !epilogue->affine.scales()) return epilogue;
  // With no weights to fold it into, alpha is a post-op, which would scale a bias too.
  return epilogue->bias || !epilogue->affine.steps.empty() ? std::nullopt : epilogue;
}

MemoryDesc desc_of(const Matrices& matrices) {
  return matrices.has_leading_dimension() ? strided(matrices.shape, matrices.strides) : nullptr;
}

Primitive describe(const MemoryDesc& a, const MemoryDesc& b, const MemoryDesc& bias, const Shape& output,
                   const PostOps& post_ops, int threads) {
  if (!a || !b) return {};
  const std::string request =
      concat("matmul to ", output, " of ", layout_name(a), " and ", layout_name(b), bias ? " with a bias" : "");
  return Primitive::shared(request, threads, post_ops, [&](auto* made, auto* attributes) {
    return dnnl_matmul_primitive_desc_create(made, engine(), a.get(), b.get(), bias.get(),
                                             strided(output, row_major(output)).get(), attributes);
  });
}

MemoryDesc packed_layout(const Matrices& b, int threads) {
  const Shape a = {typical_rows, b.rows()};
  const Primitive probe =
      describe(strided(a, row_major(a)), any_layout(b.shape), nullptr, {typical_rows, b.columns()}, {}, threads);
  return probe ? probe.desc(DNNL_ARG_WEIGHTS) : nullptr;
}

std::optional<KernelChoice> choose_with(const Call& call, const Epilogue& epilogue, const Strides& a_strides,
                                        const Strides& b_strides, int threads) {
  const auto [a, b, output] = matrix_product_of(call, a_strides, b_strides);
  const bool packs = packs_weights(call);
  if (packs && b.shape.size() > 2) return std::nullopt;
  Shape bias(output.shape.size(), 1);
  bias.back() = output.columns();
  PostOps post_ops = post_ops_of(epilogue);
  if (!packs) post_ops.scale = epilogue.affine.alpha;
  const MemoryDesc weights = packs ? packed_layout(b, threads) : desc_of(b);
  const Primitive primitive = describe(desc_of(a), weights, bias_desc(epilogue, bias), output.shape, post_ops, threads);
  if (!primitive.tuned()) return std::nullopt;

  const int channel_axis = call.is("Gemm") && call.attrs.flag("transB") ? 0 : 1;
  KernelBuilder builder(threads, call.outputs[0], row_major(call.outputs[0].shape()));
  const Place left = builder.read(call.inputs[0], a_strides);
  const Place right = packs ? builder.pack(call.inputs[1], epilogue.affine, channel_axis, desc_of(b), weights)
                            : builder.read(call.inputs[1], b_strides);
  KernelChoice choice =
      builder.finish("onednn:matmul", primitive, {{DNNL_ARG_SRC, left}, {DNNL_ARG_WEIGHTS, right}}, epilogue);
  constexpr double flops_to_start_a_matrix = 10000;
  const double matrices =
      static_cast<double>(TensorType{.shape = {output.shape.begin(), output.shape.end() - 2}}.count());
  choice.slowdown += flops_to_start_a_matrix * matrices / flops_of(call);
  return choice;
}

// As it lies if possible, which saves a copy.
std::vector<Strides> layouts_to_try(const Operand& operand) {
  const Strides plain = row_major(operand.shape());
  if (operand.constant || same_layout(operand.shape(), operand.layout.strides, plain)) return {plain};
  return {operand.layout.strides, plain};
}

}  // namespace

bool fuses_matmul(const Group& group) { return match_matmul(group).has_value(); }

std::optional<KernelChoice> choose_matmul(const Group& group, int threads) {
  const std::optional<Epilogue> epilogue = match_matmul(group);
  if (!epilogue) return std::nullopt;
  const Call& call = group.front();
  for (const Strides& a : layouts_to_try(call.inputs[0])) {
    for (const Strides& b : layouts_to_try(call.inputs[1])) {
      if (auto choice = choose_with(call, *epilogue, a, b, threads)) return choice;
    }
  }
  return std::nullopt;
}

}  // namespace tandem::cpu
