// Where one run writes a state's slotted tensors: checked before it, and then committed or undone.
#pragma once

#include <map>

#include "runtime/state/state_store.h"

namespace tandem {

std::int64_t tokens_at(const Cursor& cursor, std::span<const Tensor> inputs);

Error state_is_full(const StateSpec& state, std::int64_t needed);
Error wrong_total(const Graph& graph, std::span<const Tensor> inputs, InputAxis at, std::int64_t total);

class CursorWrites {
 public:
  CursorWrites(StateStore& state, std::span<const Tensor> inputs)
      : graph_(state.program().compiler().graph()), spec_(state.spec()), state_(state), inputs_(inputs) {}

  // Runs the prelude, and refuses places that do not suit the state.
  void find();

  // In place of `find`, for a run that is only timed: each row is written at its end.
  void continue_rows();

  const Ints& starts(std::size_t cursor) const { return writes_[cursor].starts; }

  // A run that fails must give back what it has overwritten. Most overwrite nothing.
  void save_overwritten();
  void undo() const;
  void commit();

 private:
  struct Write {
    Ints starts = {};
    Ints rows = {};  // Their lengths afterwards.
  };

  Write write_at(std::size_t index, const Ints& places);
  void require_right_padding(std::size_t row) const;
  void clear_short_rows(std::size_t part) const;
  Device& device_of(std::size_t part) const { return state_.program().device(state_.parts_[part].device); }

  const Graph& graph_;
  const StateSpec& spec_;
  StateStore& state_;
  std::span<const Tensor> inputs_;
  std::vector<Write> writes_;                            // For each cursor.
  std::int64_t first_ = largest_capacity;                // The slots that are written lie from here,
  std::int64_t end_ = 0;                                 // to here.
  std::map<std::size_t, std::vector<std::byte>> saved_;  // By part.
};

}  // namespace tandem
