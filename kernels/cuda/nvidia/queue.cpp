#include "kernels/cuda/nvidia/queue.h"

#include <tandem/error.h>

namespace tandem::cuda {
namespace {

// The stream is not capturing afterwards, even if this throws.
cudaGraph_t record_graph(cudaStream_t stream, const std::function<void()>& enqueue) {
  const auto held = hold_releases();
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (succeeded(cudaStreamEndCapture(stream, &graph))) succeeded(cudaGraphDestroy(graph));
    cudaGetLastError();  // A library may have left one.
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "end a capture");
  return graph;
}

}  // namespace

CudaEvent::CudaEvent(int ordinal) : ordinal_(ordinal) {
  const DeviceScope scope(ordinal_);
  check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "make an event");
}

CudaEvent::~CudaEvent() {
  release(ordinal_, [&] { succeeded(cudaEventDestroy(event_)); });
}

void CudaEvent::synchronize() {
  const DeviceScope scope(ordinal_);
  check(cudaEventSynchronize(event_), "finish the queued work");
}

CudaQueue::CudaQueue(int ordinal) : ordinal_(ordinal), followed_(ordinal) {
  const DeviceScope scope(ordinal_);
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
}

CudaQueue::~CudaQueue() {
  const bool released = release(ordinal_, [&] {
    succeeded(cudaStreamSynchronize(stream_));
    locals_.clear();
    succeeded(cudaStreamDestroy(stream_));
  });
  if (!released) abandon(std::move(locals_));
}

void CudaQueue::copy(Location from, Location to, std::size_t bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(ordinal_);
  const bool uploads = from.device.is_host();
  const bool downloads = to.device.is_host();
  if (!uploads && !downloads && from.device != to.device) return copy_between_gpus(from, to, bytes);
  const auto kind = uploads ? cudaMemcpyHostToDevice : downloads ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
  check(cudaMemcpyAsync(to.address, from.address, bytes, kind, stream_), "copy");
}

void CudaQueue::copy_between_gpus(Location from, Location to, std::size_t bytes) {
  const int peer = from.device.index == ordinal_ ? to.device.index : from.device.index;
  // It may be enabled already. If it cannot be, the driver takes the copy through the host.
  if (peers_.insert(peer).second) succeeded(cudaDeviceEnablePeerAccess(peer, 0));
  check(cudaMemcpyPeerAsync(to.address, to.device.index, from.address, from.device.index, bytes, stream_),
        "copy between GPUs");
}

void CudaQueue::record(Event& event) {
  const DeviceScope scope(ordinal_);
  check(cudaEventRecord(static_cast<CudaEvent&>(event).handle(), stream_), "record an event");
}

void CudaQueue::wait(Event& event) {
  const auto* ours = dynamic_cast<CudaEvent*>(&event);
  if (ours == nullptr) return event.synchronize();
  const DeviceScope scope(ordinal_);
  check(cudaStreamWaitEvent(stream_, ours->handle(), cudaEventWaitDefault), "wait for an event");
}

void CudaQueue::follow(void* stream) {
  const DeviceScope scope(ordinal_);
  auto* const callers = static_cast<cudaStream_t>(stream);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(callers, &capture);
  const bool is_tied_to_capture = !succeeded(status) && status == cudaErrorStreamCaptureImplicit;
  if (is_tied_to_capture || (status == cudaSuccess && capture != cudaStreamCaptureStatusNone)) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .where = to_string(DeviceId{DeviceType::cuda, ordinal_}),
                 .cause = is_tied_to_capture ? "the run must wait for the default stream, which cannot be used while a "
                                               "blocking stream is being captured"
                                             : "the run must wait for a stream that is being captured",
                 .mend = "run outside the capture, or give Session::use_stream a stream that has no part in it"});
  }
  check(cudaEventRecord(followed_.handle(), callers), "follow the caller's stream");
  wait(followed_);
}

void CudaQueue::drain() {
  const DeviceScope scope(ordinal_);
  check(cudaStreamSynchronize(stream_), "finish the queued work");
}

std::function<void()> CudaQueue::capture(const std::function<void()>& enqueue) {
  const DeviceScope scope(ordinal_);
  cudaGraph_t graph = record_graph(stream_, enqueue);
  cudaGraphExec_t made = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&made, graph, 0);
  succeeded(cudaGraphDestroy(graph));
  check(status, "instantiate a CUDA graph");
  const std::shared_ptr<CUgraphExec_st> executable(made, [ordinal = ordinal_](cudaGraphExec_t old) {
    release(ordinal, [&] { succeeded(cudaGraphExecDestroy(old)); });
  });
  return [this, executable] {
    const DeviceScope replaying(ordinal_);
    check(cudaGraphLaunch(executable.get(), stream_), "launch a CUDA graph");
  };
}

}  // namespace tandem::cuda
