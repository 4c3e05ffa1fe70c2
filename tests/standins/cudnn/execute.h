#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include "tests/standins/cudnn/plan.h"

namespace tandem::standin::dnn {

struct VariantPack {
  std::vector<Uid> uids;
  std::vector<void*> pointers;
  void* workspace = nullptr;
};

// Checks the pointers against the plan, and puts its evaluation on the stream. Returns what a launch would.
cudaError_t execute(const std::shared_ptr<const Plan>& plan, const VariantPack& pack, std::size_t workspace_bytes,
                    cudaStream_t stream);

}  // namespace tandem::standin::dnn
