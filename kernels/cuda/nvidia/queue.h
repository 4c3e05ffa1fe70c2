// A Queue and an Event as a CUDA stream and a CUDA event.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <typeindex>

#include "kernels/cuda/nvidia/context.h"
#include "kernels/device.h"

namespace tandem::cuda {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(int ordinal);
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  cudaEvent_t handle() const { return event_; }
  void synchronize() override;

 private:
  int ordinal_;
  cudaEvent_t event_ = nullptr;
};

// A stream that does not synchronise with the default one. It is the Queue that every Kernel of a GPU is given.
// A Launch makes the GPU current itself: `const DeviceScope scope(queue.ordinal());`.
class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(int ordinal);
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;
  ~CudaQueue() override;

  cudaStream_t stream() const { return stream_; }
  int ordinal() const { return ordinal_; }

  // This queue's one T, such as a library's handle, made from the queue on first use. The GPU is current when it is
  // made and when it is destroyed, which is after the queue's work has ended. Its destructor must not call `release`.
  template <class T>
  T& local() {
    std::shared_ptr<void>& held = locals_[typeid(T)];
    if (!held) {
      const DeviceScope scope(ordinal_);
      held = std::make_shared<T>(*this);
    }
    return *static_cast<T*>(held.get());
  }

  void copy(Location from, Location to, std::size_t bytes) override;
  void record(Event& event) override;
  void wait(Event& event) override;
  void follow(void* stream) override;
  void drain() override;
  std::function<void()> capture(const std::function<void()>& enqueue) override;

 private:
  void copy_between_gpus(Location from, Location to, std::size_t bytes);

  int ordinal_;
  CudaEvent followed_;
  cudaStream_t stream_ = nullptr;
  std::set<int> peers_;  // Those that it has asked for access to.
  std::map<std::type_index, std::shared_ptr<void>> locals_;
};

}  // namespace tandem::cuda
