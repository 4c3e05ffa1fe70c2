#ifndef TANDEM_WITH_ONNX

#include "base/text.h"
#include "formats/onnx/onnx.h"

namespace tandem {
namespace {

Error refusal(std::string_view native_kind, std::string_view conversion) {
  return Error({.code = ErrorCode::unsupported,
                .cause = concat("it is not ", native_kind, ", and this build of Tandem cannot read ONNX"),
                .mend = concat("build with libonnx and -DTANDEM_ONNX=ON, or ", conversion)});
}

}  // namespace

GraphBuilder read_onnx_model(const ModelSource&) {
  throw refusal("a Tandem graph", "run `tandem compile` on it with such a build");
}

Tensor read_onnx_tensor(const std::string&) { throw refusal("a .npy file", "save the tensor with numpy.save"); }

}  // namespace tandem

#endif
