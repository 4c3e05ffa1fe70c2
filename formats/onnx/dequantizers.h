// Gives each reader of a DequantizeLinear a copy of it, so that the two can share a kernel and a device.
#pragma once

#include "formats/onnx/unique_names.h"
#include "graph/builder.h"

namespace tandem {

void copy_shared_dequantizers(GraphBuilder& model, UniqueNames& names);

}  // namespace tandem
