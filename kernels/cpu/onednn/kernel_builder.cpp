#include "kernels/cpu/onednn/kernel_builder.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "base/threads/thread_pool.h"
#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu::onednn {
namespace {

std::size_t bytes_of(const MemoryDesc& desc) { return dnnl_memory_desc_get_size(desc.get()); }

Primitive required_reorder(int threads, const MemoryDesc& from, const MemoryDesc& to) {
  Primitive primitive = Primitive::reorder(threads, from, to);
  if (!primitive) check(dnnl_unimplemented);
  return primitive;
}

void reorder_now(const Primitive& primitive, const std::byte* from, std::byte* to) {
  const std::vector<std::byte> scratchpad(bytes_of(primitive.desc(DNNL_ARG_SCRATCHPAD)));
  Invocation invocation(primitive, {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD});
  invocation.bind(0, from);
  invocation.bind(1, to);
  invocation.bind(2, scratchpad.data());
  invocation.run();
}

// Calls work(first, count) for ranges that cover `floats`.
template <class Work>
void share_floats(simd::Index floats, int threads, const Work& work) {
  constexpr simd::Index least_share = 8 << 10;
  const simd::Index parts = std::clamp<simd::Index>(floats / least_share, 1, threads);
  parallel_for(static_cast<int>(parts), [&](int part) {
    const simd::Index first = floats * part / parts;
    work(first, floats * (part + 1) / parts - first);
  });
}

struct Recipe {
  int threads = 1;
  std::size_t operand_count = 0;
  simd::Index output_floats = 0;
  std::optional<Place> residual;  // What the output must hold before the last stage, which adds to it.
  std::vector<KernelBuilder::Stage> stages;
  std::optional<Activation> activation;

  std::byte* address_of(Place place, Addresses addresses) const {
    if (place.kind == Place::Kind::operand) return addresses[place.at];
    return place.kind == Place::Kind::output ? addresses[operand_count] : addresses[operand_count + 1] + place.at;
  }
};

Launch make_launch(const std::shared_ptr<const Recipe>& recipe) {
  std::vector<Invocation> invocations;
  for (const auto& [primitive, arguments] : recipe->stages) {
    std::vector<int> roles;
    for (const Argument& argument : arguments) roles.push_back(argument.role);
    invocations.emplace_back(primitive, roles);
  }
  return [recipe, invocations = std::move(invocations)](Addresses addresses) mutable {
    auto* const output = reinterpret_cast<float*>(recipe->address_of({Place::Kind::output}, addresses));
    const auto* residual =
        recipe->residual ? reinterpret_cast<const float*>(recipe->address_of(*recipe->residual, addresses)) : output;
    if (residual != output) {
      share_floats(recipe->output_floats, recipe->threads,
                   [&](simd::Index first, simd::Index count) { std::copy_n(residual + first, count, output + first); });
    }
    for (std::size_t stage = 0; stage < invocations.size(); ++stage) {
      const std::vector<Argument>& arguments = recipe->stages[stage].arguments;
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        invocations[stage].bind(i, recipe->address_of(arguments[i].place, addresses));
      }
      invocations[stage].run();
    }
    if (!recipe->activation) return;
    share_floats(recipe->output_floats, recipe->threads, [&](simd::Index first, simd::Index count) {
      simd::supported_routines().front().activate(*recipe->activation, output + first, 0, 1, count);
    });
  };
}

}  // namespace

PostOps post_ops_of(const Epilogue& epilogue) {
  return {.sum = epilogue.residual ? std::optional(epilogue.residual_scale) : std::nullopt};
}

MemoryDesc bias_desc(const Epilogue& epilogue, const Shape& shape) {
  return epilogue.bias || epilogue.affine.shifts() ? strided(shape, row_major(shape)) : nullptr;
}

KernelBuilder::KernelBuilder(int threads, const Operand& output, Strides output_strides)
    : threads_(threads), output_floats_(output.type.count()), choice_{.outputs = {std::move(output_strides)}} {}

Place KernelBuilder::read(const Operand& operand, Strides strides) {
  return add_operand(Read{.value = operand.value, .strides = std::move(strides)});
}

Place KernelBuilder::pack(const Operand& weights, const ChannelAffine& affine, int channel_axis,
                          const MemoryDesc& plain, const MemoryDesc& packed) {
  const std::string scaling = affine.scales() ? concat(", axis ", channel_axis, " as ", affine.form()) : "";
  const auto fill = [affine, channel_axis, plain, packed, threads = threads_](std::span<const Tensor> sources,
                                                                              std::byte* to) {
    reorder_now(required_reorder(threads, plain, packed), affine.scaled_weights(sources, channel_axis).data(), to);
  };
  return add_operand(Packed{.sources = affine.weight_sources(weights.value),
                            .form = concat("onednn ", layout_name(packed), " from ", layout_name(plain), scaling),
                            .bytes = bytes_of(packed),
                            .fill = fill});
}

Place KernelBuilder::reorder(Place place, const MemoryDesc& from, const MemoryDesc& to) {
  if (dnnl_memory_desc_equal(from.get(), to.get()) != 0) return place;
  const Place moved = add_workspace(to);
  add_stage(required_reorder(threads_, from, to), {{DNNL_ARG_SRC, place}, {DNNL_ARG_DST, moved}});
  return moved;
}

KernelChoice KernelBuilder::finish(std::string name, const Primitive& primitive, std::vector<Argument> inputs,
                                   const Epilogue& epilogue) {
  if (epilogue.bias) inputs.push_back({DNNL_ARG_BIAS, read(epilogue.bias, row_major(epilogue.bias.shape()))});
  if (epilogue.affine.shifts()) inputs.push_back({DNNL_ARG_BIAS, add_operand(epilogue.affine.bias())});
  const auto residual = epilogue.residual ? std::optional(add_residual(epilogue.residual)) : std::nullopt;
  inputs.push_back({DNNL_ARG_DST, {Place::Kind::output}});
  add_stage(primitive, std::move(inputs));

  const auto recipe = std::make_shared<const Recipe>(
      Recipe{threads_, choice_.operands.size(), output_floats_, residual, stages_, epilogue.activation});
  choice_.name = std::move(name);
  choice_.kernel = [recipe](Queue& /*queue*/) { return make_launch(recipe); };
  return std::move(choice_);
}

Place KernelBuilder::add_operand(std::variant<Read, Packed> operand) {
  choice_.operands.push_back(std::move(operand));
  return {Place::Kind::operand, choice_.operands.size() - 1};
}

Place KernelBuilder::add_workspace(const MemoryDesc& desc) {
  const std::size_t offset = (choice_.workspace_bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment;
  choice_.workspace_bytes = offset + bytes_of(desc);
  return {Place::Kind::workspace, offset};
}

Place KernelBuilder::add_residual(const Operand& residual) {
  const bool read_already = std::ranges::any_of(choice_.operands, [&](const auto& operand) {
    const auto* other = std::get_if<Read>(&operand);
    return other != nullptr && other->value == residual.value;
  });
  return add_operand(Read{.value = residual.value, .strides = choice_.outputs[0], .may_overwrite = !read_already});
}

void KernelBuilder::add_stage(const Primitive& primitive, std::vector<Argument> arguments) {
  const MemoryDesc scratchpad = primitive.desc(DNNL_ARG_SCRATCHPAD);
  if (bytes_of(scratchpad) > 0) arguments.push_back({DNNL_ARG_SCRATCHPAD, add_workspace(scratchpad)});
  stages_.push_back({primitive, std::move(arguments)});
}

}  // namespace tandem::cpu::onednn
