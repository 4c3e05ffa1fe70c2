#include "runtime/c/dl_tensor.h"

#include <algorithm>

#include "base/layout.h"
#include "base/text.h"
#include "base/type_code.h"
#include "runtime/c/boundary.h"

namespace tandem::c {
namespace {

void require_dense(const TensorType& type, const std::int64_t* strides) {
  if (type.count() == 0 || strides == nullptr) return;
  const Strides given(strides, strides + type.rank());
  const Strides dense = row_major(type.shape);
  if (same_layout(type.shape, given, dense)) return;
  throw bad_argument(concat("a tensor of ", type, " has the strides ", given, ", but must have ", dense),
                     "make it dense and row-major; strides count elements, not bytes");
}

}  // namespace

DLDevice to_dl(DeviceId device) { return {static_cast<DLDeviceType>(device.type), device.index}; }

DLDataType to_dl(DType dtype) {
  const TypeCode code = dlpack_code(dtype);
  return {static_cast<std::uint8_t>(code.kind), code.bits, code.lanes};
}

DLTensor to_dl(const TensorType& type, void* data, DeviceId device, std::span<std::int64_t> strides) {
  std::int64_t stride = 1;
  for (std::size_t axis = type.shape.size(); axis-- > 0; stride *= type.shape[axis]) strides[axis] = stride;
  return {.data = type.count() > 0 ? data : nullptr,
          .device = to_dl(device),
          .ndim = type.rank(),
          .dtype = to_dl(type.dtype),
          .shape = const_cast<std::int64_t*>(type.shape.data()),
          .strides = strides.data()};
}

DLManagedTensorVersioned* to_managed(const Tensor& tensor) {
  struct Shared {
    Tensor tensor;
    Shape strides;
    DLManagedTensorVersioned managed = {};
  };
  auto* shared = new Shared{tensor, Shape(tensor.shape().size())};
  shared->managed = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                     .manager_ctx = shared,
                     .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<Shared*>(self->manager_ctx); },
                     .dl_tensor = to_dl(shared->tensor.type(), tensor.data(), tensor.device(), shared->strides)};
  return &shared->managed;
}

DeviceId from_dl(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return host_device;
  if ((device.device_type == kDLCUDA || device.device_type == kDLExtDev) && device.device_id >= 0) {
    return {static_cast<DeviceType>(device.device_type), device.device_id};
  }
  throw bad_argument(
      "", concat("Tandem has no device ", device.device_id, " of DLPack type ", static_cast<int>(device.device_type)),
      "use kDLCPU, kDLCUDAHost or kDLCUDA, and count from 0");
}

DType from_dl(DLDataType dtype) {
  return dlpack_type({static_cast<TypeCode::Kind>(dtype.code), dtype.bits, dtype.lanes});
}

Shape from_dl(std::int32_t ndim, const std::int64_t* shape) {
  if (ndim < 0) throw bad_argument(concat("a shape cannot have ", ndim, " axes"), "a scalar has 0");
  const auto sizes = required(shape, ndim, "shape");
  return {sizes.begin(), sizes.end()};
}

Tensor from_dl(const DLTensor& tensor) {
  TensorType type{from_dl(tensor.dtype), from_dl(tensor.ndim, tensor.shape)};
  require_dense(type, tensor.strides);
  auto* start = static_cast<std::byte*>(tensor.data);
  return {std::move(type), start == nullptr ? start : start + tensor.byte_offset, {}, from_dl(tensor.device)};
}

}  // namespace tandem::c
