#include "kernels/cpu/onednn/primitive.h"

#include <oneapi/dnnl/dnnl_debug.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "base/text.h"
#include "kernels/cpu/onednn/threads.h"

namespace tandem::cpu::onednn {
namespace {

template <class T, class Create, class... Arguments>
std::shared_ptr<T> create(dnnl_status_t (*destroy)(T*), const Create& function, Arguments... arguments) {
  T* handle = nullptr;
  check(function(&handle, arguments...));
  return {handle, destroy};
}

// The same, but null for a request that oneDNN declines.
template <class T, class Create, class... Arguments>
std::shared_ptr<T> try_create(dnnl_status_t (*destroy)(T*), const Create& function, Arguments... arguments) {
  T* handle = nullptr;
  const dnnl_status_t status = function(&handle, arguments...);
  if (status == dnnl_unimplemented || status == dnnl_invalid_arguments) return nullptr;
  check(status);
  return {handle, destroy};
}

int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

std::shared_ptr<dnnl_primitive_attr> attributes_for(const PostOps& post_ops) {
  const auto chain = create(dnnl_post_ops_destroy, dnnl_post_ops_create);
  if (post_ops.scale != 1) check(dnnl_post_ops_append_eltwise(chain.get(), dnnl_eltwise_linear, post_ops.scale, 0));
  if (post_ops.sum) check(dnnl_post_ops_append_sum(chain.get(), *post_ops.sum, 0, dnnl_data_type_undef));
  auto attributes = create(dnnl_primitive_attr_destroy, dnnl_primitive_attr_create);
  check(dnnl_primitive_attr_set_post_ops(attributes.get(), chain.get()));
  check(dnnl_primitive_attr_set_fpmath_mode(attributes.get(), dnnl_fpmath_mode_strict));
  check(dnnl_primitive_attr_set_scratchpad_mode(attributes.get(), dnnl_scratchpad_mode_user));
  return attributes;
}

std::string spell_out(const PostOps& post_ops) {
  return concat(", times ", post_ops.scale, post_ops.sum ? concat(", plus ", *post_ops.sum) : "");
}

// By default oneDNN keeps the code of shapes that are long gone, up to 500 MB of it. An application's own choice
// stands.
void shrink_primitive_cache() {
  constexpr int default_capacity = 1024;
  constexpr int wanted_capacity = 128;
  int capacity = 0;
  check(dnnl_get_primitive_cache_capacity(&capacity));
  if (capacity == default_capacity) check(dnnl_set_primitive_cache_capacity(wanted_capacity));
}

}  // namespace

void check(dnnl_status_t status) {
  if (status == dnnl_success) return;
  throw Error({.code = status == dnnl_out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device_failure,
               .cause = concat("oneDNN failed with the status ", dnnl_status2str(status)),
               .mend = "set ONEDNN_VERBOSE=all to see its reason"});
}

// Never destroyed, since a static Model may outlive this file's statics.
dnnl_engine_t engine() {
  static dnnl_engine* const instance = [] {
    shrink_primitive_cache();
    dnnl_engine_t made = nullptr;
    check(dnnl_engine_create(&made, dnnl_cpu, 0));
    return made;
  }();
  return instance;
}

MemoryDesc strided(const Shape& shape, const Strides& strides) {
  return try_create(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_strides, rank_of(shape), shape.data(),
                    dnnl_f32, strides.data());
}

MemoryDesc any_layout(const Shape& shape) {
  return try_create(dnnl_memory_desc_destroy, dnnl_memory_desc_create_with_tag, rank_of(shape), shape.data(), dnnl_f32,
                    dnnl_format_tag_any);
}

std::string layout_name(const MemoryDesc& desc) {
  dnnl_format_kind_t kind = dnnl_format_kind_undef;
  check(dnnl_memory_desc_query(desc.get(), dnnl_query_format_kind, &kind));
  if (kind == dnnl_format_kind_any) return "any";
  const auto list = [&desc](dnnl_query_t length, dnnl_query_t what) {
    int count = 0;
    const dnnl_dims_t* numbers = nullptr;
    check(dnnl_memory_desc_query(desc.get(), length, &count));
    check(dnnl_memory_desc_query(desc.get(), what, static_cast<void*>(&numbers)));
    return to_string(Shape(*numbers, *numbers + count));
  };
  return concat(list(dnnl_query_ndims_s32, dnnl_query_padded_dims), " by ",
                list(dnnl_query_ndims_s32, dnnl_query_strides), " in blocks ",
                list(dnnl_query_inner_nblks_s32, dnnl_query_inner_blks), " of axes ",
                list(dnnl_query_inner_nblks_s32, dnnl_query_inner_idxs));
}

struct Primitive::State {
  int threads = 1;
  std::shared_ptr<dnnl_primitive_desc> desc;
  std::mutex mutex;
  std::shared_ptr<dnnl_primitive> code;  // Set before any Invocation exists, and not changed again.
};

Primitive::Primitive(int threads, const PostOps& post_ops, const Describe& describe) {
  const ThreadScope scope(threads);
  if (auto desc = try_create(dnnl_primitive_desc_destroy, describe, attributes_for(post_ops).get())) {
    state_ = std::make_shared<State>();
    state_->threads = threads;
    state_->desc = std::move(desc);
  }
}

Primitive Primitive::shared(const std::string& request, int threads, const PostOps& post_ops,
                            const Describe& describe) {
  struct Registry {
    std::mutex mutex;
    std::map<std::string, std::weak_ptr<State>> states;
  };
  static Registry& registry = *new Registry;  // Never destroyed, like the engine.
  const std::string key = concat(request, " on ", threads, spell_out(post_ops));
  const std::scoped_lock lock(registry.mutex);
  Primitive primitive;
  primitive.state_ = registry.states[key].lock();
  if (primitive) return primitive;
  std::erase_if(registry.states, [](const auto& entry) { return entry.second.expired(); });
  primitive = Primitive(threads, post_ops, describe);
  registry.states[key] = primitive.state_;
  return primitive;
}

Primitive Primitive::reorder(int threads, const MemoryDesc& from, const MemoryDesc& to) {
  return {threads, {}, [&](dnnl_primitive_desc_t* made, const_dnnl_primitive_attr_t attributes) {
            return dnnl_reorder_primitive_desc_create(made, from.get(), engine(), to.get(), engine(), attributes);
          }};
}

bool Primitive::tuned() const {
  if (!state_) return false;
  // On NEON, a convolution is a blocked product in plain C++, which is called "gemm:ref".
  const std::string name = implementation();
  return name.find("ref") == std::string::npos || name.ends_with("gemm:ref");
}

std::string Primitive::implementation() const {
  const char* name = nullptr;
  check(dnnl_primitive_desc_query(state_->desc.get(), dnnl_query_impl_info_str, 0, static_cast<void*>(&name)));
  return name;
}

MemoryDesc Primitive::desc(int role) const {
  return {state_, dnnl_primitive_desc_query_md(state_->desc.get(), dnnl_query_exec_arg_md, role)};
}

Invocation::Invocation(Primitive primitive, const std::vector<int>& roles)
    : primitive_(std::move(primitive)), stream_(make_stream(primitive_.state_->threads)) {
  for (const int role : roles) {
    memories_.push_back(
        create(dnnl_memory_destroy, dnnl_memory_create, primitive_.desc(role).get(), engine(), nullptr));
    arguments_.push_back({role, memories_.back().get()});
  }
  Primitive::State& state = *primitive_.state_;
  const std::scoped_lock lock(state.mutex);
  const ThreadScope scope(state.threads);
  if (!state.code) state.code = create(dnnl_primitive_destroy, dnnl_primitive_create, state.desc.get());
}

void Invocation::bind(std::size_t index, const std::byte* address) {
  check(dnnl_memory_set_data_handle(arguments_[index].memory, const_cast<std::byte*>(address)));
}

void Invocation::run() {
  const Primitive::State& state = *primitive_.state_;
  const ThreadScope scope(state.threads);
  check(
      dnnl_primitive_execute(state.code.get(), stream_.get(), static_cast<int>(arguments_.size()), arguments_.data()));
}

}  // namespace tandem::cpu::onednn
