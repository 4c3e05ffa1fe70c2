#pragma once

#include <functional>
#include <memory>
#include <span>

#include "runtime/program.h"

namespace tandem {

// Sees each value of the file that a kernel writes, as a row-major host tensor.
using Observer = std::function<void(const PlannedKernel& kernel, const std::string& value, const Tensor& tensor)>;

// What a Session is: arenas, queues, and plans bound to their addresses.
class Executor {
 public:
  explicit Executor(std::shared_ptr<const Program> program);

  // As Session::run. With an observer, each kernel ends before the next step is issued.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Observer& observer = {});
};

}  // namespace tandem
