// Owning handles on oneDNN's objects, always for float32 on the CPU.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/layout.h"
#include "kernels/epilogue.h"

namespace tandem::cpu::onednn {

// Throws unless `status` is success.
void check(dnnl_status_t status);

dnnl_engine_t engine();

using MemoryDesc = std::shared_ptr<const dnnl_memory_desc>;

// Null if oneDNN cannot describe such strides.
MemoryDesc strided(const Shape& shape, const Strides& strides);

// Leaves the layout to the primitive.
MemoryDesc any_layout(const Shape& shape);

// Equal for two descriptors only if they put each element in the same place.
std::string layout_name(const MemoryDesc& desc);

// What a primitive does to its result before storing it, in this order. oneDNN's activations are not among
// them, since they turn NaN into a number.
struct PostOps {
  float scale = 1;
  std::optional<float> sum = {};  // Adds this many times what the output held.
};

// An operation for a fixed number of threads, with strict float32 arithmetic and a scratchpad that its caller supplies.
// Its code is generated on first use. Copies share it, and any number of threads may run it at once.
class Primitive {
 public:
  using Describe = std::function<dnnl_status_t(dnnl_primitive_desc_t*, const_dnnl_primitive_attr_t)>;

  Primitive() = default;
  Primitive(int threads, const PostOps& post_ops, const Describe& describe);

  // The same, but one that is in use already if it was made for the same `request`, which must spell out all that
  // `describe` asks for. Describing a product takes half a millisecond and 400 kB, and layers repeat.
  static Primitive shared(const std::string& request, int threads, const PostOps& post_ops, const Describe& describe);

  static Primitive reorder(int threads, const MemoryDesc& from, const MemoryDesc& to);

  // False when oneDNN has no implementation.
  explicit operator bool() const { return state_ != nullptr; }

  // False also when it has only its plain reference loops.
  bool tuned() const;

  std::string implementation() const;

  // `role` is a DNNL_ARG constant.
  MemoryDesc desc(int role) const;

 private:
  friend class Invocation;
  struct State;
  std::shared_ptr<State> state_;
};

// A primitive with its own argument objects, for one thread at a time.
class Invocation {
 public:
  Invocation(Primitive primitive, const std::vector<int>& roles);

  // `index` is into the roles.
  void bind(std::size_t index, const std::byte* address);
  void run();

 private:
  Primitive primitive_;
  std::shared_ptr<dnnl_stream> stream_;
  std::vector<std::shared_ptr<dnnl_memory>> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
};

}  // namespace tandem::cpu::onednn
