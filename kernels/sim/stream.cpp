#include "kernels/sim/stream.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <limits>
#include <utility>

#include "base/text.h"
#include "kernels/sim/memory.h"

namespace tandem::sim {
namespace {

constexpr std::size_t ring_size = 1024;

// An idle stream's thread leaves new commands this long to a thread that is about to wait for them.
constexpr std::chrono::microseconds head_start{200};

// A thread that waits for an engine keeps its core this long, and offers it to others meanwhile.
constexpr std::chrono::milliseconds longest_yielding{20};

std::unique_lock<ForkSafeMutex> turn_on(ForkSafeMutex& engine) {
  const auto end = std::chrono::steady_clock::now() + longest_yielding;
  std::unique_lock turn(engine, std::defer_lock);
  for (; std::chrono::steady_clock::now() < end; std::this_thread::yield()) {
    if (turn.try_lock()) return turn;
  }
  turn.lock();
  return turn;
}

}  // namespace

void copy_over_link(const SimOptions& options, std::byte* to, const std::byte* from, std::size_t bytes) {
  using Clock = std::chrono::steady_clock;
  using Microseconds = std::chrono::duration<double, std::micro>;
  const auto start = Clock::now();
  std::memcpy(to, from, bytes);
  if (options.awkward_seed) return;
  const auto end =
      start + Microseconds(options.link_latency_us + static_cast<double>(bytes) / options.link_gigabytes_per_s / 1e3);
  // A sleep overshoots by more than a link's latency, so the last stretch is spent awake.
  std::this_thread::sleep_until(end - Microseconds(100));
  while (Clock::now() < end) {
  }
}

Stream::Stream(DeviceId device, const SimOptions& options, std::shared_ptr<Engines> engines, std::uint32_t ordinal)
    : device_(device), options_(options), engines_(std::move(engines)), ring_(ring_size) {
  if (const auto seed = options.awkward_seed) {
    std::seed_seq seeds{static_cast<std::uint32_t>(*seed), static_cast<std::uint32_t>(*seed >> 32),
                        static_cast<std::uint32_t>(device.index), ordinal};
    random_.seed(seeds);
  }
}

Stream::~Stream() {
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  has_work_.notify_one();
  if (worker_.joinable()) worker_.join();
}

std::uint64_t Stream::submit(Command command) {
  Lock lock(mutex_);
  if (!options_.awkward_seed && !worker_.joinable()) {
    has_started_ = false;
    worker_ = std::thread([this] { serve(); });
    // A fork must not find it starting, when it may hold a lock of the allocator.
    reached_.wait(lock, [this] { return has_started_; });
  }
  if (submitted_ >= ring_size) advance(lock, submitted_ - ring_size + 1);
  ring_[submitted_++ % ring_size] = std::move(command);
  has_work_.notify_one();
  if (options_.awkward_seed && hurries()) advance(lock, submitted_);
  return submitted_;
}

std::exception_ptr Stream::reach(std::uint64_t count) {
  Lock lock(mutex_);
  advance(lock, count);
  return failure_at(count);
}

std::exception_ptr Stream::drain() {
  Lock lock(mutex_);
  advance(lock, submitted_);
  std::exception_ptr error = failure_at(submitted_ + 1);
  if (error) failure_.last = submitted_;
  return error;
}

// It waits for a mark without taking that command, so that a caller who comes meanwhile can go on by itself.
void Stream::serve() {
  {
    const Lock lock(mutex_);
    has_started_ = true;
    reached_.notify_all();
  }
  Turn turn;
  const auto has_command = [this] { return ended_ < submitted_ && !running_ && helpers_ == 0; };
  for (std::uint64_t reached = 0;;) {
    Mark mark;
    {
      Lock lock(mutex_);
      while (!closing_ && !has_command()) {
        turn = {};
        has_work_.wait(lock, [&] { return closing_ || has_command(); });
        lock.unlock();
        std::this_thread::sleep_for(head_start);
        lock.lock();
      }
      if (!has_command()) return;
      const auto* next = std::get_if<Mark>(&ring_[ended_ % ring_size]);
      if (next != nullptr && next->stream.get() != this && std::exchange(reached, ended_ + 1) <= ended_) mark = *next;
    }
    const ForkGuard guard;
    if (mark.stream) {
      turn = {};
      Lock lock(mark.stream->mutex_);
      while (mark.stream->ended_ < mark.count) mark.stream->await(lock, mark.count);
    } else if (Lock lock(mutex_); has_command()) {
      run_next(lock, turn);
    }
  }
}

// The parent's thread and waiters are not here to be ended, so what knows of them is made anew without a destructor.
void Stream::forget_parent() {
  std::construct_at(&mutex_);
  std::construct_at(&has_work_);
  std::construct_at(&reached_);
  std::construct_at(&worker_);
  ended_ = submitted_;
  running_ = false;
  helpers_ = 0;
  failure_ = {};
}

// A wait names only commands that were submitted before it, so running one never comes back to this loop.
void Stream::advance(Lock& lock, std::uint64_t count) {
  if (ended_ >= count) return;
  ++helpers_;
  for (Turn turn; ended_ < count;) {
    if (running_) {
      turn = {};
      await(lock, ended_ + 1);
    } else {
      run_next(lock, turn);
    }
  }
  helpers_ = std::max(0, helpers_ - 1);  // A fork may have forgotten it.
  if (ended_ < submitted_) has_work_.notify_one();
}

void Stream::await(Lock& lock, std::uint64_t count) {
  awaited_ = std::min(awaited_, count);
  {
    const ForkWindow window;
    reached_.wait(lock);
    lock.unlock();
  }
  lock.lock();
}

void Stream::run_next(Lock& lock, Turn& turn) {
  Command command = std::exchange(ring_[ended_ % ring_size], {});
  const bool failed = failure_at(ended_ + 1) != nullptr;
  running_ = true;
  lock.unlock();

  if (ForkSafeMutex* const engine = engine_for(command);
      engine != turn.mutex() && !std::holds_alternative<std::monostate>(command)) {
    turn = {};
    if (engine != nullptr) turn = turn_on(*engine);
  }
  std::exception_ptr error;
  try {
    if (const auto* mark = std::get_if<Mark>(&command)) error = mark->stream->reach(mark->count);
    if (const auto* transfer = std::get_if<CopyCommand>(&command); transfer && !failed) copy(*transfer);
    if (const auto* work = std::get_if<LaunchCommand>(&command); work && !failed) (*work->launch)(work->addresses);
  } catch (...) {
    error = std::current_exception();
  }
  command = {};  // Before it counts as ended, so that this thread is never the last owner of its own stream.

  lock.lock();
  running_ = false;
  ++ended_;
  if (error && !failed) failure_ = {std::move(error), ended_, std::numeric_limits<std::uint64_t>::max()};
  if (ended_ < awaited_) return;
  awaited_ = UINT64_MAX;
  reached_.notify_all();
}

ForkSafeMutex* Stream::engine_for(const Command& command) const {
  if (std::holds_alternative<LaunchCommand>(command)) return &engines_->compute;
  const auto* transfer = std::get_if<CopyCommand>(&command);
  if (transfer == nullptr) return nullptr;
  if (transfer->from.device == transfer->to.device) return &engines_->compute;
  if (transfer->from.device.is_host()) return &engines_->upload;
  return transfer->to.device.is_host() ? &engines_->download : &engines_->to_peers;
}

void Stream::copy(const CopyCommand& command) const {
  const auto& [from, to, bytes] = command;
  if (from.device != device_ && to.device != device_) {
    throw Error({.code = ErrorCode::device_failure,
                 .where = to_string(device_),
                 .cause = concat("its queue cannot copy from ", from.device, " to ", to.device)});
  }
  if (bytes == 0) return;
  const auto real = [&](const Location& end) {
    if (!end.device.is_host()) return resolve(end.device, end.address, command.bytes);
    require_pinned(device_, end.address, command.bytes);
    return end.address;
  };
  if (from.device == to.device) {
    std::memcpy(real(to), real(from), bytes);
  } else {
    copy_over_link(options_, real(to), real(from), bytes);
  }
}

// A stream keeps its mood for a stretch, because a race may need one to lag far behind while another keeps up.
bool Stream::hurries() {
  constexpr std::array<unsigned, 5> quarters = {0, 0, 1, 4, 4};
  if (submitted_ == 1 || random_() % 16 == 0) haste_ = quarters[random_() % quarters.size()];
  return random_() % 4 < haste_;
}

std::exception_ptr Stream::failure_at(std::uint64_t count) const {
  return failure_.first <= count && count <= failure_.last ? failure_.error : nullptr;
}

}  // namespace tandem::sim
