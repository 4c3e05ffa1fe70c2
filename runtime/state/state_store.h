// The implementation of a State: its memory on the devices, and how much of it is filled.
#pragma once

#include <tandem/state.h>

#include <atomic>
#include <memory>
#include <vector>

#include "graph/state.h"
#include "runtime/execute/executor.h"

namespace tandem {

class StateStore {
 public:
  // Takes the memory for a batch of one, unless the model fixes another size.
  explicit StateStore(const std::shared_ptr<const Program>& program);
  StateStore(const StateStore&) = delete;
  StateStore& operator=(const StateStore&) = delete;
  ~StateStore() { destruction_guard_.emplace(); }

  static StateStore& of(const State& state);
  static State wrap(std::unique_ptr<StateStore> store) { return State(std::move(store)); }

  const Program& program() const { return *program_; }
  const StateSpec& spec() const { return *program_->compiler().graph().state; }
  std::int64_t length() const { return length_; }

  void truncate(std::int64_t length);
  std::unique_ptr<StateStore> copy() const;

  // For timing: gives it these types and this length. `make` gives a vector, whose elements are repeated throughout.
  void fill(std::span<const TensorType> types, std::int64_t length,
            const std::function<Tensor(const TensorType&)>& make);

 private:
  friend class CursorWrites;
  friend class StatefulRun;

  // Keeps other threads' calls out. Those that only read may share it.
  class Use {
   public:
    Use(const StateStore& store, bool only_reads);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { users_ -= count_; }

   private:
    std::atomic<int>& users_;
    int count_;
  };

  struct Allocation {
    Memory memory = {};
    std::size_t bytes = 0;
  };

  // One for each StateTensor.
  struct Part {
    DeviceId device;
    TensorType type = {};  // As the graph sees it.
    Allocation current = {};
    Allocation spare = {};  // For a next value that cannot be written in place.
  };

  StateStore(std::shared_ptr<const Program> program, const std::vector<TensorType>& types);

  // Makes it empty, or zeros, with these types.
  void reset(const std::vector<TensorType>& types);
  std::vector<TensorType> types() const;
  Allocation allocate(std::size_t part, std::size_t bytes) const;
  std::size_t position_bytes(std::size_t part) const;

  // Zeroes those positions of the tensors whose unwritten slots may be read.
  void clear_slots(std::int64_t begin, std::int64_t end) const;
  bool has_open_slots(std::size_t part) const;

  std::optional<ForkGuard> destruction_guard_;  // Lasts while the members below are destroyed.
  std::shared_ptr<const Program> program_;
  std::vector<Part> parts_;
  std::vector<Ints> rows_;  // For each cursor, the length of each row.
  std::atomic<std::int64_t> length_ = 0;
  std::int64_t written_ = 0;   // No slot from here on has been written.
  std::int64_t shortest_ = 0;  // The length when a tensor that cannot be cut last changed.
  bool is_new_ = true;         // It has not run since it was reset.
  std::unique_ptr<Executor> prelude_;
  mutable std::atomic<int> users_ = 0;
};

}  // namespace tandem
