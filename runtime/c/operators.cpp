// Custom operators that are C functions.

#include <tandem/custom_operator.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory_resource>

#include "base/text.h"
#include "runtime/c/boundary.h"
#include "runtime/c/dl_tensor.h"
#include "runtime/c/handles.h"

using namespace tandem;
using namespace tandem::c;

struct tandem_call {
  explicit tandem_call(const Attributes& of_node) : attributes(of_node) {}

  DLTensor view(const TensorType& type, void* data = nullptr) {
    const std::size_t rank = type.shape.size();
    auto* strides = std::pmr::polymorphic_allocator<std::int64_t>(&memory).allocate(rank);
    return to_dl(type, data, host_device, {strides, rank});
  }

  // In JSON, [1, 2] reads as integers.
  std::span<const float> reals(std::string_view name) {
    const auto entry = attributes.entries().find(name);
    const Ints* whole = entry != attributes.entries().end() ? std::get_if<Ints>(&entry->second) : nullptr;
    if (whole == nullptr) return attributes.reals(name);
    float* copy = std::pmr::polymorphic_allocator<float>(&memory).allocate(whole->size());
    return {copy, std::ranges::copy(*whole, copy).out};
  }

  // Throws what the function's status stands for.
  void invoke(tandem_operator_function function, void* state) {
    const tandem_status status = function(this, state);
    if (status == TANDEM_OK) return;
    if (status == failure_status) std::rethrow_exception(failure);
    throw Error({.code = ErrorCode::custom_operator,
                 .cause = concat("its operator returned the status ", static_cast<int>(status)),
                 .mend = "have it return tandem_call_fail, to say why"});
  }

  // Enough that a run allocates nothing for a node of ordinary size.
  std::array<std::byte, 2048> stack;
  std::pmr::monotonic_buffer_resource memory{stack.data(), stack.size()};

  const Attributes& attributes;
  std::pmr::vector<DLTensor> inputs{&memory};
  std::pmr::vector<DLTensor> outputs{&memory};
  std::optional<std::vector<TensorType>> inferred;  // Unset in a run.
  tandem_status failure_status = TANDEM_OK;
  std::exception_ptr failure;
};

namespace {

// As `guarded`, but the call keeps the error too.
template <class Work>
tandem_status guarded_in(tandem_call* call, const Work& work) noexcept {
  if (call == nullptr) return guarded([] { throw null_argument("call"); });
  try {
    work();
    return TANDEM_OK;
  } catch (...) {
    call->failure = std::current_exception();
    return call->failure_status = keep_current_error();
  }
}

template <class List, class T>
void lend_list(const List& list, const T** out, size_t* out_count) {
  *required(out, "out") = list.data();
  *required(out_count, "out_count") = list.size();
}

}  // namespace

tandem_status tandem_options_add_operator(tandem_options* options, const char* name, tandem_operator_function infer,
                                          tandem_operator_function run, void* state, void (*release)(void* state)) {
  return guarded([&] {
    const std::shared_ptr<void> kept(state, release != nullptr ? release : +[](void*) {});
    CustomOperator added{.name = required(name, "name")};
    added.infer = [kept, function = required(infer, "infer")](std::span<const TensorType> inputs,
                                                              const Attributes& attributes) {
      tandem_call call(attributes);
      for (const TensorType& input : inputs) call.inputs.push_back(call.view(input));
      call.inferred.emplace();
      call.invoke(function, kept.get());
      return std::move(*call.inferred);
    };
    added.run = [kept, function = required(run, "run")](std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                                        const Attributes& attributes) {
      tandem_call call(attributes);
      call.inputs.reserve(inputs.size());
      call.outputs.reserve(outputs.size());
      for (const Tensor& input : inputs) call.inputs.push_back(call.view(input.type(), input.data()));
      for (const Tensor& output : outputs) call.outputs.push_back(call.view(output.type(), output.data()));
      call.invoke(function, kept.get());
    };
    required(options, "options")->options.operators.push_back(std::move(added));
  });
}

const DLTensor* tandem_call_input(const tandem_call* call, size_t index) {
  return call != nullptr ? item_or_null(call->inputs, index) : nullptr;
}

const DLTensor* tandem_call_output(const tandem_call* call, size_t index) {
  return call != nullptr ? item_or_null(call->outputs, index) : nullptr;
}

tandem_status tandem_call_add_output(tandem_call* call, DLDataType dtype, int32_t ndim, const int64_t* shape) {
  return guarded_in(call, [&] {
    if (!call->inferred) throw bad_argument("an output was added in a run", "add it in the function `infer`");
    call->inferred->push_back({from_dl(dtype), from_dl(ndim, shape)});
  });
}

int tandem_call_has(const tandem_call* call, const char* name) {
  return call != nullptr && name != nullptr && call->attributes.has(name) ? 1 : 0;
}

tandem_status tandem_call_int(tandem_call* call, const char* name, int64_t* out) {
  return guarded_in(call, [&] { *required(out, "out") = call->attributes.integer(required(name, "name")); });
}

tandem_status tandem_call_float(tandem_call* call, const char* name, float* out) {
  return guarded_in(call, [&] { *required(out, "out") = call->attributes.real(required(name, "name")); });
}

tandem_status tandem_call_text(tandem_call* call, const char* name, const char** out) {
  return guarded_in(call, [&] { *required(out, "out") = call->attributes.text(required(name, "name")).c_str(); });
}

tandem_status tandem_call_ints(tandem_call* call, const char* name, const int64_t** out, size_t* out_count) {
  return guarded_in(call, [&] { lend_list(call->attributes.integers(required(name, "name")), out, out_count); });
}

tandem_status tandem_call_floats(tandem_call* call, const char* name, const float** out, size_t* out_count) {
  return guarded_in(call, [&] { lend_list(call->reals(required(name, "name")), out, out_count); });
}

tandem_status tandem_call_tensor(tandem_call* call, const char* name, DLTensor* out) {
  return guarded_in(call, [&] {
    const Tensor& tensor = call->attributes.tensor(required(name, "name"));
    *required(out, "out") = call->view(tensor.type(), tensor.data());
  });
}

tandem_status tandem_call_fail(tandem_call* call, const char* message) {
  return guarded_in(call,
                    [&] { throw Error({.code = ErrorCode::custom_operator, .cause = required(message, "message")}); });
}
