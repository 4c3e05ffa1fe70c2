#pragma once

#include <tandem/options.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/measure/stopwatch.h"

namespace tandem {

// What the command line asked for. Each command reads the fields that it has options for.
struct Request {
  std::string model;
  Options options{.cuda_graphs = true};  // No other code in this process uses CUDA.
  std::vector<std::string> inputs;       // Each is NAME=FILE, or FILE for a model's only input.
  std::string output;  // A folder for `run`, a file for `compile`, `profile` and the trace of `bench`.
  std::string html;
  std::string dot;
  bool json = false;
  bool sweep = false;
  bool pack = false;
  bool all_nodes = false;
  std::optional<int> runs;
  int warmup = 10;
  int callers = 0;
  int sessions = 0;  // As in PoolOptions.

  Repeats repeats(const Repeats& usual) const { return runs ? Repeats{.least = *runs, .most = *runs} : usual; }
};

enum class Status { done = 0, failed = 1, wrong_usage = 2 };

Status run_command(const Request& request);
Status plan_command(const Request& request);
Status compile_command(const Request& request);
Status check_command(const Request& request);
Status bench_command(const Request& request);
Status profile_command(const Request& request);
Status devices_command(const Request& request);

}  // namespace tandem
