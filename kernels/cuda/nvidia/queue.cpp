#include "kernels/cuda/nvidia/queue.h"

namespace tandem::cuda {
namespace {

// Null if the launches cannot be captured. Either way the stream is not capturing afterwards.
cudaGraph_t record_graph(cudaStream_t stream, const std::function<void()>& enqueue) {
  const auto held = hold_releases();
  if (!succeeded(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal))) return nullptr;
  bool whole = true;
  try {
    enqueue();
  } catch (...) {
    whole = false;  // If the capture was not the cause, plain launches will meet the failure and report it.
  }
  cudaGraph_t graph = nullptr;
  if (!succeeded(cudaStreamEndCapture(stream, &graph))) return nullptr;
  if (whole) return graph;
  succeeded(cudaGraphDestroy(graph));
  cudaGetLastError();  // A library may have left one.
  return nullptr;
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
  check(cudaEventRecord(followed_.handle(), static_cast<cudaStream_t>(stream)), "follow the caller's stream");
  wait(followed_);
}

void CudaQueue::drain() {
  const DeviceScope scope(ordinal_);
  check(cudaStreamSynchronize(stream_), "finish the queued work");
}

std::function<void()> CudaQueue::capture(const std::function<void()>& enqueue) {
  const DeviceScope scope(ordinal_);
  cudaGraph_t graph = record_graph(stream_, enqueue);
  if (graph == nullptr) return {};
  cudaGraphExec_t made = nullptr;
  const bool instantiated = succeeded(cudaGraphInstantiate(&made, graph, 0));
  succeeded(cudaGraphDestroy(graph));
  if (!instantiated) return {};
  const std::shared_ptr<CUgraphExec_st> executable(made, [ordinal = ordinal_](cudaGraphExec_t old) {
    release(ordinal, [&] { succeeded(cudaGraphExecDestroy(old)); });
  });
  return [this, executable] {
    const DeviceScope replaying(ordinal_);
    check(cudaGraphLaunch(executable.get(), stream_), "launch a CUDA graph");
  };
}

}  // namespace tandem::cuda
