#include "cli/callers.h"

#include <algorithm>
#include <mutex>
#include <thread>

#include "runtime/auto_place/trial.h"
#include "runtime/serve/dispatcher.h"

namespace tandem {
namespace {

// For each caller, untimed and timed. The first requests all start together, and are not yet a pipeline.
constexpr int least_requests_each = 2;

// A request is timed only if it begins after every caller is warm, and ends before any stops.
class Crowd {
 public:
  Crowd(Dispatcher& pool, std::span<const Tensor> inputs, const Request& request, const Repeats& repeats)
      : pool_(pool),
        inputs_(inputs),
        repeats_(repeats),
        warmups_(std::max(least_requests_each, request.warmup / request.callers)),
        callers_(request.callers) {}

  Serving run() && {
    {
      std::vector<std::jthread> threads;
      end_on_failure([&] {
        for (Caller& caller : callers_)
          threads.emplace_back([this, &caller] { end_on_failure([&] { call(caller); }); });
      });
    }
    if (failure_) std::rethrow_exception(failure_);
    const PoolStatus status = pool_.status();
    Serving serving{static_cast<int>(callers_.size()), status.sessions};
    for (const Caller& caller : callers_) serving.requests_per_s += 1e3 * caller.timed / caller.elapsed_ms;
    std::ranges::sort(request_ms_);
    serving.request_ms = std::move(request_ms_);
    serving.mean_batch = static_cast<double>(status.requests) / static_cast<double>(status.runs);
    return serving;
  }

 private:
  struct Caller {
    int untimed = 0;
    int timed = 0;
    std::chrono::steady_clock::time_point first_start = {};
    double elapsed_ms = 0;  // From then to its last answer.
  };

  void end_on_failure(const std::function<void()>& work) {
    try {
      work();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      is_over_ = true;
    }
  }

  void call(Caller& caller) {
    std::vector<Tensor> outputs(pool_.program().output_names().size());
    for (std::unique_lock lock(mutex_); !is_over_;) {
      const bool is_timed = warm_callers_ == callers_.size();
      lock.unlock();
      const auto start = std::chrono::steady_clock::now();
      pool_.run(inputs_, outputs, {});
      const double ms = ms_since(start);
      lock.lock();
      if (!is_timed && ++caller.untimed == warmups_) ++warm_callers_;
      if (!is_timed || is_over_) continue;
      if (caller.timed++ == 0) caller.first_start = start;
      if (caller.timed == least_requests_each) ++timed_callers_;
      caller.elapsed_ms = ms_since(caller.first_start);
      request_ms_.push_back(ms);
      is_over_ = timed_callers_ == callers_.size() && std::ssize(request_ms_) >= repeats_.least &&
                 (std::ssize(request_ms_) >= repeats_.most || caller.elapsed_ms >= repeats_.patience_ms);
    }
  }

  Dispatcher& pool_;
  std::span<const Tensor> inputs_;
  Repeats repeats_;
  int warmups_;

  std::mutex mutex_;
  std::vector<Caller> callers_;
  std::size_t warm_callers_ = 0;
  std::size_t timed_callers_ = 0;
  std::vector<double> request_ms_;
  bool is_over_ = false;
  std::exception_ptr failure_;
};

Pipeline pipeline_of(const Compiler& compiler, const Serving& serving) {
  return {std::min(serving.callers, serving.sessions),
          serving.callers <= serving.sessions ? "the callers" : "the Sessions", cpu_teams(compiler)};
}

}  // namespace

Serving serve_callers(const std::shared_ptr<const Program>& program, std::span<const Tensor> inputs,
                      const Request& request, const Repeats& repeats) {
  Dispatcher pool(program, {.sessions = request.sessions});
  Serving serving = Crowd(pool, inputs, request, repeats).run();
  const Compiler& compiler = program->compiler();
  const Throughput predicted = throughput_of(compiler, compiler.plan_run(shapes_of(compiler.graph(), inputs)),
                                             compiler.costs(), pipeline_of(compiler, serving));
  serving.predicted_requests_per_s = predicted.requests_per_s();
  serving.bottleneck = predicted.bottleneck;
  return serving;
}

}  // namespace tandem
