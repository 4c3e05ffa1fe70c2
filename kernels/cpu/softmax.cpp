#include <limits>
#include <utility>

#include "graph/ops/axes.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/onednn_kernel.h"

namespace tandem::cpu {
namespace {

// Softmax is NaN throughout a row that holds NaN or infinity, or nothing but minus infinity. oneDNN's exponential
// clamps its argument, which can turn those into numbers.
void spread_nan(const float* input, float* output, std::int64_t rows, std::int64_t length, int threads) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
#pragma omp parallel for num_threads(threads) if (rows * length > 32768)
  for (std::int64_t row = 0; row < rows; ++row) {
    int spoilt = 0;
    int alive = 0;
    for (const float x : std::span(input + row * length, length)) {
      spoilt |= static_cast<int>(!(x < infinity));
      alive |= static_cast<int>(x > -infinity);
    }
    if (spoilt != 0 || alive == 0) std::fill_n(output + row * length, length, std::numeric_limits<float>::quiet_NaN());
  }
}

}  // namespace

std::optional<KernelChoice> choose_softmax(const Group& group, int threads) {
  using namespace onednn;
  const Call& call = group.front();
  if (group.size() != 1 || !call.is("Softmax")) return std::nullopt;
  const Operand& input = call.inputs[0];
  // An exponential costs as much as several multiplications.
  if (input.dtype() != DType::float32 || static_cast<double>(input.type.count()) <= least_work / 8) return std::nullopt;

  // Any dense layout will do in which the axis is innermost.
  const int axis = axis_of(call);
  Strides strides = dense_like(input.shape(), input.layout.strides);
  if (strides[axis] != 1) strides = row_major(input.shape());
  if (strides[axis] != 1) return std::nullopt;
  const std::int64_t length = input.shape()[axis];
  const std::int64_t rows = input.type.count() / length;

  const MemoryDesc desc = strided({rows, length}, {length, 1});
  const Primitive primitive(threads, {}, [&](dnnl_primitive_desc_t* made, const_dnnl_primitive_attr_t attributes) {
    return dnnl_softmax_forward_primitive_desc_create(made, engine(), dnnl_forward_inference, dnnl_softmax_accurate,
                                                      desc.get(), desc.get(), 1, attributes);
  });
  if (!primitive.tuned()) return std::nullopt;
  KernelBuilder builder(threads, call.outputs[0], strides);
  KernelChoice choice = builder.finish("onednn:softmax", primitive, {{DNNL_ARG_SRC, builder.read(input, strides)}});
  choice.kernel = [kernel = std::move(choice.kernel), rows, length, threads](Queue& queue) -> Launch {
    return [launch = kernel(queue), rows, length, threads](Addresses addresses) {
      launch(addresses);
      spread_nan(reinterpret_cast<float*>(addresses[0]), reinterpret_cast<float*>(addresses[1]), rows, length, threads);
    };
  };
  return choice;
}

}  // namespace tandem::cpu
