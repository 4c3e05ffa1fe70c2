// Lets a model's plans share the constants that they derive from its weights, so that each is made and stored once.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/operator.h"

namespace tandem {

// It keeps nothing alive: a result is found for as long as some plan holds it. Safe to share between threads.
class FoldCache {
 public:
  // The results of a call on constants: those of an equal call if they still exist, or else those of `compute`.
  // `output` tells apart the results of one call that are computed one by one.
  std::vector<Tensor> get(const Call& call, std::size_t output, const std::function<std::vector<Tensor>()>& compute);

 private:
  struct Entry;

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Entry>> entries_;
  std::size_t sweep_at_ = 0;  // The number of entries at which the dead ones are next removed.
};

}  // namespace tandem
