#pragma once

#include "kernels/tvm/convention.h"
#include "kernels/tvm/workspace_stack.h"

// The functions tvm.contrib.sort.*. Equal elements keep their order, and NaN counts as the greatest.
namespace tandem::tvm {

void sort(const Arguments& arguments, Pool& pool);         // input, values, axis, ascending
void argsort(const Arguments& arguments, Pool& pool);      // input, indices, axis, ascending
void argsort_nms(const Arguments& arguments, Pool& pool);  // input, counts, indices, axis, ascending
void topk(const Arguments& arguments, Pool& pool);         // input, one or two outputs, k, axis, kind, ascending

}  // namespace tandem::tvm
