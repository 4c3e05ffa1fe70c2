// Python runs a signal's handler only on its main thread, and only when that thread holds the GIL.

#include <algorithm>
#include <atomic>
#include <utility>

#include "python/native/bindings.h"

namespace tandem::python {
namespace {

// A busy thread keeps the GIL for milliseconds. Waiting for it may take one part in this many of a run.
constexpr int run_time_per_wait = 50;
constexpr std::chrono::milliseconds longest_between_checks{250};

std::atomic<unsigned long> main_thread = 0;
thread_local bool handles_signal = false;

void note_main_thread() { main_thread = PyThread_get_thread_ident(); }

}  // namespace

// A pending call runs on the main thread, whichever one imports the module.
void find_main_thread() {
  static const AfterFork in_child(note_main_thread);
  const auto note = [](void* /*unused*/) {
    note_main_thread();
    return 0;
  };
  Py_AddPendingCall(note, nullptr);
}

bool is_in_signal_handler() { return handles_signal; }

std::function<void()> signal_check() {
  if (main_thread != PyThread_get_thread_ident()) return {};
  return [due = RunOptions::Clock::time_point()]() mutable {
    const auto start = RunOptions::Clock::now();
    if (start < due) return;
    const nb::gil_scoped_acquire gil;
    const auto waited = RunOptions::Clock::now() - start;
    due = start + std::min<RunOptions::Clock::duration>(run_time_per_wait * waited, longest_between_checks);
    const bool was_handling = std::exchange(handles_signal, true);
    const int status = PyErr_CheckSignals();
    handles_signal = was_handling;
    if (status != 0) throw nb::python_error();
  };
}

}  // namespace tandem::python
