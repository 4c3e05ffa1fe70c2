// Converts between DLPack's types and Tandem's.

#pragma once

#include <tandem/c_api.h>
#include <tandem/tensor.h>

#include <span>

namespace tandem::c {

DLDevice to_dl(DeviceId device);
DLDataType to_dl(DType dtype);

// Points into `type`, and into `strides`, which it fills. An empty tensor has no address, as DLPack asks.
DLTensor to_dl(const TensorType& type, void* data, DeviceId device, std::span<std::int64_t> strides);

// Keeps the elements alive until its deleter is called.
DLManagedTensorVersioned* to_managed(const Tensor& tensor);

DeviceId from_dl(DLDevice device);
DType from_dl(DLDataType dtype);
Shape from_dl(std::int32_t ndim, const std::int64_t* shape);

// Wraps the elements, which must be dense.
Tensor from_dl(const DLTensor& tensor);

}  // namespace tandem::c
