#include "kernels/cpu/onednn_kernel.h"

#include <cstring>
#include <utility>

#include "graph/text.h"
#include "kernels/cpu/thread_pool.h"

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

void copy_in_parallel(std::byte* to, const std::byte* from, std::size_t bytes, int threads) {
  constexpr std::size_t least_share = std::size_t{32} << 10;
  const std::size_t parts = std::clamp<std::size_t>(bytes / least_share, 1, threads);
  parallel_for(static_cast<int>(parts), [&](std::size_t part) {
    const std::size_t start = bytes * part / parts;
    std::memcpy(to + start, from + start, bytes * (part + 1) / parts - start);
  });
}

struct Recipe {
  int threads = 1;
  std::size_t operand_count = 0;
  std::size_t output_bytes = 0;
  std::optional<Place> residual;  // What the output must hold before the last stage, which adds to it.
  std::vector<KernelBuilder::Stage> stages;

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
    if (recipe->residual) {
      std::byte* output = recipe->address_of({Place::Kind::output}, addresses);
      const std::byte* residual = recipe->address_of(*recipe->residual, addresses);
      if (residual != output) copy_in_parallel(output, residual, recipe->output_bytes, recipe->threads);
    }
    for (std::size_t stage = 0; stage < invocations.size(); ++stage) {
      const std::vector<Argument>& arguments = recipe->stages[stage].arguments;
      for (std::size_t i = 0; i < arguments.size(); ++i) {
        invocations[stage].bind(i, recipe->address_of(arguments[i].place, addresses));
      }
      invocations[stage].run();
    }
  };
}

}  // namespace

PostOps post_ops_of(const Epilogue& epilogue) {
  return {.sum = epilogue.residual ? std::optional(epilogue.residual_scale) : std::nullopt,
          .activation = epilogue.activation};
}

MemoryDesc bias_desc(const Epilogue& epilogue, const Shape& shape) {
  return epilogue.bias || epilogue.folding.shifts() ? strided(shape, row_major(shape)) : nullptr;
}

KernelBuilder::KernelBuilder(int threads, const Operand& output, Strides output_strides)
    : threads_(threads), output_bytes_(output.type.bytes()), choice_{.outputs = {std::move(output_strides)}} {}

Place KernelBuilder::read(const Operand& operand, Strides strides) {
  return add_operand(Read{.value = operand.value, .strides = std::move(strides)});
}

Place KernelBuilder::pack(const Operand& weights, const Folding& folding, int channel_axis, const MemoryDesc& plain,
                          const MemoryDesc& packed) {
  const std::string scaling = folding.scales() ? concat(", axis ", channel_axis, " as ", folding.form()) : "";
  const auto fill = [folding, channel_axis, plain, packed, threads = threads_](std::span<const Tensor> sources,
                                                                               std::byte* to) {
    reorder_now(required_reorder(threads, plain, packed), folding.scaled_weights(sources, channel_axis).data(), to);
  };
  return add_operand(Packed{.sources = folding.weight_sources(weights.value),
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
  if (epilogue.folding.shifts()) inputs.push_back({DNNL_ARG_BIAS, add_operand(epilogue.folding.bias())});
  const auto residual = epilogue.residual ? std::optional(add_residual(epilogue.residual)) : std::nullopt;
  inputs.push_back({DNNL_ARG_DST, {Place::Kind::output}});
  add_stage(primitive, std::move(inputs));

  const auto recipe =
      std::make_shared<const Recipe>(Recipe{threads_, choice_.operands.size(), output_bytes_, residual, stages_});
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
