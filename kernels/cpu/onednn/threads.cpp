#include "kernels/cpu/onednn/threads.h"

#include "kernels/cpu/onednn/primitive.h"

#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_THREADPOOL

#include <oneapi/dnnl/dnnl_threadpool.h>

#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "base/threads/thread_pool.h"

namespace tandem::cpu::onednn {
namespace {

// Older versions of the interface lack `wait`, so nothing here says `override`.
// NOLINTBEGIN(modernize-use-override)
class PoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  explicit PoolAdapter(int threads) : threads_(threads) {}

  int get_num_threads() const { return threads_; }
  bool get_in_parallel() const { return in_task(); }
  std::uint64_t get_flags() const { return 0; }
  void wait() {}

  void parallel_for(int count, const std::function<void(int, int)>& work) {
    const int parts = std::min(count, threads_);
    tandem::parallel_for(parts, [&](int part) {
      for (int task = part; task < count; task += parts) work(task, count);
    });
  }

 private:
  int threads_;
};
// NOLINTEND(modernize-use-override)

}  // namespace

ThreadScope::ThreadScope(int threads) {
  dnnl_threadpool_interop_get_max_concurrency(&threads_before_);
  dnnl_threadpool_interop_set_max_concurrency(threads);
}

ThreadScope::~ThreadScope() { dnnl_threadpool_interop_set_max_concurrency(threads_before_); }

std::shared_ptr<dnnl_stream> make_stream(int threads) {
  const auto pool = std::make_shared<PoolAdapter>(threads);
  dnnl_stream_t stream = nullptr;
  check(dnnl_threadpool_interop_stream_create(&stream, engine(), pool.get()));
  return {stream, [pool](dnnl_stream_t ended) { dnnl_stream_destroy(ended); }};
}

}  // namespace tandem::cpu::onednn

#else

#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
#include <omp.h>
#include <pthread.h>
#endif

namespace tandem::cpu::onednn {

#if DNNL_CPU_RUNTIME == DNNL_RUNTIME_OMP
namespace {

// The child of a fork would wait for ever for the forking thread's team.
[[maybe_unused]] const int ends_team_before_fork =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

}  // namespace

// If OpenMP gives oneDNN a smaller team than it asks for, the missing threads' shares are silently left undone.
ThreadScope::ThreadScope(int threads)
    : threads_before_(omp_get_max_threads()),
      was_dynamic_(omp_get_dynamic()),
      levels_before_(omp_get_max_active_levels()) {
  omp_set_num_threads(std::min(threads, omp_get_thread_limit()));
  omp_set_dynamic(0);
  omp_set_max_active_levels(std::max(levels_before_, 1));
}

ThreadScope::~ThreadScope() {
  omp_set_num_threads(threads_before_);
  omp_set_dynamic(was_dynamic_);
  omp_set_max_active_levels(levels_before_);
}
#else
ThreadScope::ThreadScope(int /*threads*/) {}
ThreadScope::~ThreadScope() = default;
#endif

std::shared_ptr<dnnl_stream> make_stream(int /*threads*/) {
  dnnl_stream_t stream = nullptr;
  check(dnnl_stream_create(&stream, engine(), dnnl_stream_default_flags));
  return {stream, dnnl_stream_destroy};
}

}  // namespace tandem::cpu::onednn

#endif
