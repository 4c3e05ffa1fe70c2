// What a model keeps from one run to the next, such as the cache of one conversation.
#pragma once

#include <tandem/export.h>

#include <cstdint>
#include <memory>

namespace tandem {

class StateStore;

// From Model::new_state. Any Session or SessionPool of that Model runs it, as RunOptions::state. It serves one run at a
// time, and keeps its Model alive. A call that throws leaves it as it was.
class TANDEM_API State {
 public:
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  // The positions that its longest row holds, and the most that it can. A state that has no positions counts the
  // tokens that it has been given, or else its runs, without limit.
  std::int64_t length() const;
  std::int64_t capacity() const;

  // Forgets the positions from `length` on. With 0 it is as new, and may take another batch size.
  void truncate(std::int64_t length);

  // Several threads may copy one state at once.
  State copy() const;

 private:
  friend class Model;
  friend class StateStore;
  explicit State(std::unique_ptr<StateStore> store);

  std::unique_ptr<StateStore> store_;
};

}  // namespace tandem
