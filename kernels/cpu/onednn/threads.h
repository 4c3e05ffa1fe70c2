// Gives oneDNN its threads. The build of it that make installs runs on Tandem's pool; an OpenMP one has teams of its
// own.
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include <memory>

namespace tandem::cpu::onednn {

// While it lives, what the calling thread describes, creates or runs is shared between `threads`.
class ThreadScope {
 public:
  explicit ThreadScope(int threads);
  ThreadScope(const ThreadScope&) = delete;
  ThreadScope& operator=(const ThreadScope&) = delete;
  ~ThreadScope();

 private:
  // The application's settings.
  int threads_before_ = 0;
#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
  int was_dynamic_ = 0;
  int levels_before_ = 0;
#endif
};

std::shared_ptr<dnnl_stream> make_stream(int threads);

}  // namespace tandem::cpu::onednn
