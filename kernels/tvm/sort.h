// The functions tvm.contrib.sort.*. Equal elements keep their order, and NaN counts as the greatest.
#pragma once

#include "kernels/tvm/convention.h"
#include "kernels/tvm/workspace_stack.h"

namespace tandem::tvm {

void sort(const Arguments& arguments, WorkspaceStack& stack);         // input, values, axis, ascending
void argsort(const Arguments& arguments, WorkspaceStack& stack);      // input, indices, axis, ascending
void argsort_nms(const Arguments& arguments, WorkspaceStack& stack);  // input, counts, indices, axis, ascending
void topk(const Arguments& arguments, WorkspaceStack& stack);  // input, one or two outputs, k, axis, kind, ascending

}  // namespace tandem::tvm
