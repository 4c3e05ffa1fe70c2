#include "runtime/state/run.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "base/bad_argument.h"
#include "base/text.h"
#include "runtime/state/state_store.h"
#include "runtime/state/token_pieces.h"

namespace tandem {
namespace {

Ints integers_in(const Tensor& tensor) {
  if (tensor.dtype() == DType::int32)
    return {tensor.values<std::int32_t>().begin(), tensor.values<std::int32_t>().end()};
  return {tensor.values<std::int64_t>().begin(), tensor.values<std::int64_t>().end()};
}

}  // namespace

// Checks where the run will write, lends it the state's memory, and then makes its results the state's.
class StatefulRun {
 public:
  StatefulRun(Executor& executor, StateStore& state, std::span<const Tensor> inputs, RunExtras extras)
      : executor_(executor),
        graph_(state.program().compiler().graph()),
        spec_(state.spec()),
        state_(state),
        use_(state, false),
        inputs_(inputs),
        extras_(std::move(extras)),
        next_(state.parts_.size()) {
    extras_.state_memory = [this](std::size_t part, const Binding& binding) { return memory_for(part, binding); };
  }

  void run(std::span<Tensor> outputs, const RunOptions& options) {
    size_state();
    located([&] { return graph_.source; }, [&] { find_writes(); });
    save_overwritten();
    try {
      run_within_memory(outputs, options);
    } catch (const Error& error) {
      undo_writes();
      throw explained(error);
    } catch (...) {
      undo_writes();
      throw;
    }
    commit();
  }

  // As if the inputs put the tokens after the state's, which stays as long as it is.
  void rehearse(std::span<Tensor> outputs) {
    for (const Ints& rows : state_.rows_) writes_.push_back({rows});
    run_within_memory(outputs, {});
  }

 private:
  using Kind = StateTensor::Kind;

  // What a run does at one cursor.
  struct Write {
    Ints starts = {};
    Ints rows = {};  // Their lengths afterwards.
  };

  // A part's next value, unless it keeps the one that it has.
  struct Next {
    std::optional<TensorType> type = {};
    bool is_in_spare = false;
  };

  std::string name_of(std::size_t part) const { return quote(graph_.input_specs[spec_.tensors[part].input].name); }

  static std::int64_t tokens_at(const Cursor& cursor, std::span<const Tensor> inputs) {
    return cursor.tokens ? inputs[cursor.tokens->input].shape()[cursor.tokens->axis] : cursor.fixed_tokens;
  }

  Error full(std::int64_t needed) const {
    return bad_argument(
        concat("the state is full: the run needs ", needed, " positions, and its capacity is ", spec_.capacity),
        "truncate it, start a new one, or load the model with a larger --capacity");
  }

  Error wrong_total(InputAxis at, std::int64_t total) const {
    return bad_argument(
        concat("input ", quote(graph_.input_specs[at.input].name)),
        concat("its length is ", inputs_[at.input].shape()[at.axis], ", but the old tokens and the new are ", total),
        "let it cover both, and use truncate to drop old ones");
  }

  // What a node refuses may be the state's doing, which the caller cannot see.
  Error explained(const Error& error) const {
    const std::int64_t tokens = tokens_of(inputs_);
    if (error.code() == ErrorCode::out_of_memory && tokens > 1 && !spec_.piecewise)
      return Error({error.code(), error.where(), error.cause(), "give the tokens in several runs, or " + error.mend()});
    const bool is_refusal = error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::unsupported;
    if (!is_refusal || error.where().find(", node ") == std::string::npos) return error;
    for (const InputAxis& at : spec_.total_axes) {
      if (inputs_[at.input].shape()[at.axis] != state_.length_ + tokens)
        return wrong_total(at, state_.length_ + tokens).within(graph_.source);
    }
    for (std::size_t part = 0; part < next_.size() && state_.is_new_; ++part) {
      const StateTensor& tensor = spec_.tensors[part];
      if (tensor.kind != Kind::replaced || fixed_type(graph_.input_specs[tensor.input])) continue;
      return Error({error.code(), error.where(),
                    concat(error.cause(), "; the state ", name_of(part), " began as ", state_.parts_[part].type),
                    "if that is wrong, give its shape with --shape; otherwise " + error.mend()});
    }
    return error;
  }

  void size_state() {
    if (state_.is_new_) {
      std::vector<Shape> shapes;
      for (const Tensor& input : inputs_) shapes.push_back(input.shape());
      std::vector<TensorType> types;
      for (const StateTensor& tensor : spec_.tensors) types.push_back(initial_type(graph_, tensor, shapes));
      if (types != state_.types()) state_.reset(types);
      return;
    }
    for (std::size_t part = 0; part < next_.size(); ++part) {
      const StateTensor& tensor = spec_.tensors[part];
      for (std::size_t axis = 0; axis < tensor.follows.size(); ++axis) {
        const std::optional<InputAxis>& source = tensor.follows[axis];
        const std::int64_t held = state_.parts_[part].type.shape[axis];
        if (!source || source->axis != 0 || inputs_[source->input].shape()[0] == held) continue;
        throw bad_argument(
            concat(graph_.source, ", input ", quote(graph_.input_specs[source->input].name)),
            concat("its batch size is ", inputs_[source->input].shape()[0], ", but the state's is ", held),
            "keep the batch size of the state's first run, or start a new state");
      }
    }
  }

  void find_writes() {
    if (spec_.cursors.empty()) return;
    std::vector<Tensor> given;
    for (const std::size_t input : spec_.prelude_inputs) {
      if (given.emplace_back(inputs_[input]).device().is_host()) continue;
      throw bad_argument(concat("input ", quote(graph_.input_specs[input].name)),
                         concat("it decides where the state is written, but is on ", given.back().device()),
                         "give it on the host");
    }
    std::vector<Tensor> places(spec_.cursors.size());
    state_.prelude_->run(given, places);
    for (std::size_t index = 0; index < places.size(); ++index)
      writes_.push_back(write_at(index, integers_in(places[index])));
  }

  // The node sees only how many tokens a row has, and would take the padding for them.
  void require_right_padding(std::size_t row) const {
    for (const auto [input, axis] : spec_.total_axes) {
      const Tensor& mask = inputs_[input];
      const bool is_mask = spec_.is_unread[input] && mask.device().is_host() && mask.shape().size() == 2 &&
                           std::cmp_less(row, mask.shape()[0]) &&
                           (mask.dtype() == DType::int64 || mask.dtype() == DType::int32);
      if (!is_mask || mask.shape()[1] == 0) continue;
      const std::size_t first = row * mask.shape()[1];
      if ((mask.dtype() == DType::int32 ? mask.values<std::int32_t>()[first] : mask.values<std::int64_t>()[first]) != 0)
        continue;
      throw bad_argument(concat("input ", quote(graph_.input_specs[input].name)),
                         concat("row ", row, " is padded on the left"),
                         "pad it on the right, as GroupQueryAttention needs");
    }
  }

  // A first prompt may be padded on the right, so its rows may have fewer tokens than the run.
  Write write_at(std::size_t index, const Ints& places) {
    const Cursor& cursor = spec_.cursors[index];
    const std::int64_t tokens = tokens_at(cursor, inputs_);
    Ints held = state_.rows_[index];
    held.resize(places.size());
    for (const auto [input, axis] : spec_.total_axes) {
      if (inputs_[input].shape()[axis] < tokens) throw wrong_total({input, axis}, state_.length_ + tokens);
    }
    Write write;
    for (std::size_t row = 0; row < places.size(); ++row) {
      const std::int64_t place = std::clamp(places[row], -largest_capacity, 2 * largest_capacity);
      const bool is_padded = cursor.is_sequential && held[row] == 0 && place >= -1 && place < tokens;
      const std::int64_t start = cursor.is_sequential ? held[row] : place;
      if (cursor.is_sequential && !is_padded && place + 1 != start + tokens) {
        throw bad_argument(concat("the inputs give row ", row, " a length of ", place + 1, ", but the state holds ",
                                  start, " and ", tokens, tokens == 1 ? " is" : " are", " new"),
                           "let the mask count the old tokens and the new, and use truncate to drop old ones");
      }
      if (start < 0) throw bad_argument(concat("row ", row, " is to be written at ", start), "give positions from 0");
      if (start + tokens > spec_.capacity) throw full(start + tokens);
      write.starts.push_back(start);
      if (is_padded && place >= 0) require_right_padding(row);
      write.rows.push_back(is_padded ? place + 1 : std::max(held[row], start + tokens));
      end_ = std::max(end_, start + tokens);
      first_ = std::min(first_, start);
    }
    return write;
  }

  // A run that fails must give back what it has overwritten. Most overwrite nothing.
  void save_overwritten() {
    const auto overwrites = [&](std::size_t cursor) {
      const Ints& held = state_.rows_[cursor];
      return !held.empty() && !std::ranges::equal(writes_[cursor].starts, held, std::greater_equal());
    };
    for (std::size_t part = 0; part < next_.size() && !state_.is_new_; ++part) {
      if (!state_.has_open_slots(part) || !overwrites(spec_.tensors[part].cursor)) continue;
      const std::size_t bytes = state_.position_bytes(part);
      std::vector<std::byte>& saved = saved_[part];
      saved.resize((end_ - first_) * bytes);
      device_of(part).read(saved.data(), state_.parts_[part].current.memory.get() + first_ * bytes, saved.size());
    }
  }

  // The slots that the run wrote in rows that are shorter than the longest.
  void clear_short_rows(std::size_t part) const {
    const std::size_t cursor = spec_.tensors[part].cursor;
    const Ints& starts = writes_[cursor].starts;
    const auto rows = static_cast<std::size_t>(state_.parts_[part].type.shape[0]);
    if (starts.size() != rows || rows == 0) return;
    const std::vector<std::byte> zeros(state_.position_bytes(part) / rows);
    for (std::size_t row = 0; row < rows; ++row) {
      const std::int64_t end = std::min(state_.written_, starts[row] + tokens_at(spec_.cursors[cursor], inputs_));
      for (std::int64_t slot = starts[row]; slot < end; ++slot)
        device_of(part).write(state_.parts_[part].current.memory.get() + (slot * rows + row) * zeros.size(),
                              zeros.data(), zeros.size());
    }
  }

  void undo_writes() const {
    state_.clear_slots(state_.written_, end_);
    for (std::size_t part = 0; part < next_.size(); ++part) {
      if (state_.has_open_slots(part)) clear_short_rows(part);
    }
    for (const auto& [part, saved] : saved_)
      device_of(part).write(state_.parts_[part].current.memory.get() + first_ * state_.position_bytes(part),
                            saved.data(), saved.size());
  }

  Device& device_of(std::size_t part) const { return state_.program().device(state_.parts_[part].device); }

  std::int64_t tokens_of(std::span<const Tensor> inputs) const {
    return spec_.token_axes.empty() ? 1 : inputs[spec_.token_axes[0].input].shape()[spec_.token_axes[0].axis];
  }

  // A prompt that does not fit runs again in smaller pieces, and at last without the placement for long prompts.
  void run_within_memory(std::span<Tensor> outputs, const RunOptions& options) {
    const Program& program = executor_.program();
    const auto is_on_host = [](const Tensor& tensor) { return tensor.device().is_host(); };
    const std::int64_t tokens = tokens_of(inputs_);
    const auto has_all_tokens = [&](InputAxis at) { return inputs_[at.input].shape()[at.axis] == tokens; };
    const bool may_cut = spec_.piecewise && std::ranges::all_of(spec_.token_axes, has_all_tokens) &&
                         std::ranges::all_of(inputs_, is_on_host) && std::ranges::all_of(outputs, is_on_host);
    for (std::int64_t piece = may_cut ? std::min<std::int64_t>(tokens, program.most_piece_tokens) : tokens;;) {
      try {
        if (piece == tokens) {
          run_piece(0, inputs_, outputs, options);
        } else {
          run_in_pieces(spec_, program, inputs_, outputs, options, piece,
                        std::bind_front(&StatefulRun::run_piece, this));
        }
        if (piece < std::min<std::int64_t>(tokens, program.most_piece_tokens) &&
            inputs_[spec_.token_axes[0].input].shape()[0] == 1)
          program.most_piece_tokens = piece;
        return;
      } catch (const Error& error) {
        if (error.code() != ErrorCode::out_of_memory) throw;
        if (may_cut && piece > 1) {
          piece = (piece + 1) / 2;
        } else if (!extras_.variant || !std::exchange(may_use_variant_, false)) {
          throw;
        }
      }
    }
  }

  // `first` counts the tokens of the earlier pieces.
  void run_piece(std::int64_t first, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                 const RunOptions& options) {
    std::vector<Tensor> all_inputs(inputs.begin(), inputs.end());
    std::vector<Tensor> all_outputs(outputs.begin(), outputs.end());
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      if (!spec_.is_unread[input]) continue;
      const Tensor& given = inputs[input];
      all_inputs[input] = {
          {given.dtype(), unread_shape(graph_.input_specs[input], given.shape())}, given.data(), {}, given.device()};
    }
    for (std::size_t index = 0; index < writes_.size(); ++index) {
      const Cursor& cursor = spec_.cursors[index];
      Ints places = writes_[index].starts;
      for (std::int64_t& place : places) place += first + (cursor.is_sequential ? tokens_at(cursor, inputs) - 1 : 0);
      all_inputs.push_back(Tensor::of({std::ssize(places)}, places));
    }
    for (std::size_t index = 0; index < next_.size(); ++index) {
      StateStore::Part& part = state_.parts_[index];
      // An earlier piece that could not work in place has kept all that was there, so nothing is lost.
      if (std::exchange(next_[index].is_in_spare, false) && first > 0) std::swap(part.current, part.spare);
      all_inputs.emplace_back(part.type, part.current.memory.get(), nullptr, part.device);
      all_outputs.emplace_back(TensorType{.shape = {0}}, nullptr, nullptr, part.device);
    }
    extras_.variant = may_use_variant_ ? executor_.program().variant_for_prompt(tokens_of(inputs)) : nullptr;
    executor_.run(all_inputs, all_outputs, options, extras_);
    std::ranges::move(std::span(all_outputs).first(outputs.size()), outputs.begin());
  }

  Tensor memory_for(std::size_t index, const Binding& binding) {
    StateStore::Part& part = state_.parts_[index];
    if (binding.type.count() == 0) {
      if (const StateTensor& tensor = spec_.tensors[index]; tensor.kind == Kind::replaced && !tensor.may_be_kept)
        next_[index] = {binding.type};
      return {binding.type, nullptr, {}, part.device};
    }
    located([&] { return graph_.source; }, [&] { check_next(index, binding.type); });
    const std::size_t bytes = capacity_bytes(graph_, spec_.tensors[index], binding.type);
    const bool is_in_spare = binding.updates < 0 && part.type.count() > 0;
    StateStore::Allocation& memory = is_in_spare ? part.spare : part.current;
    if (memory.bytes < bytes && binding.updates < 0) {
      memory = {};
      memory = state_.allocate(index, bytes);
    }
    next_[index] = {binding.type, is_in_spare};
    return {binding.type, memory.memory.get(), {}, part.device};
  }

  void check_next(std::size_t part, const TensorType& next) const {
    const StateTensor& tensor = spec_.tensors[part];
    TensorType wanted = state_.parts_[part].type;
    const bool is_comparable = next.rank() == wanted.rank();
    if (is_comparable && (tensor.kind == Kind::replaced || wanted.count() == 0)) wanted.shape = next.shape;
    if (is_comparable && tensor.kind == Kind::appended) wanted.shape[tensor.axis] = next.shape[tensor.axis];
    if (next != wanted) {
      throw bad_argument(
          concat("the state ", name_of(part), " is ", state_.parts_[part].type, ", but its next value is ", next),
          "pair it with the output that is its next value");
    }
    if (tensor.kind != Kind::appended && !tensor.is_joined) return;
    const std::int64_t total = next.shape[tensor.axis];
    if (total > spec_.capacity) throw full(total);
    if (tensor.is_joined || spec_.are_totals_guessed) return;
    for (const InputAxis& axis : spec_.total_axes) {
      if (inputs_[axis.input].shape()[axis.axis] != total) throw wrong_total(axis, total);
    }
  }

  void commit() {
    std::set<std::int64_t> lengths;
    bool is_uncuttable = false;
    for (std::size_t index = 0; index < next_.size(); ++index) {
      const StateTensor& tensor = spec_.tensors[index];
      StateStore::Part& part = state_.parts_[index];
      Next& next = next_[index];
      is_uncuttable |= tensor.kind == Kind::replaced && next.type && (next.is_in_spare || *next.type != part.type);
      if (next.is_in_spare) std::swap(part.current, part.spare);
      if (next.type) part.type = std::move(*next.type);
      if (tensor.kind == Kind::appended) lengths.insert(part.type.shape[tensor.axis]);
    }
    for (std::size_t index = 0; index < writes_.size(); ++index) {
      if (!writes_[index].rows.empty()) lengths.insert(std::ranges::max(writes_[index].rows));
      state_.rows_[index] = std::move(writes_[index].rows);
    }
    const std::int64_t length = lengths.empty() ? state_.length_ + tokens_of(inputs_) : *lengths.rbegin();
    state_.length_ = length;
    state_.written_ = std::max(state_.written_, end_);
    if (is_uncuttable || lengths.size() > 1) state_.shortest_ = length;
    state_.is_new_ = false;
  }

  Executor& executor_;
  const Graph& graph_;
  const StateSpec& spec_;
  StateStore& state_;
  StateStore::Use use_;
  std::span<const Tensor> inputs_;
  RunExtras extras_;
  std::vector<Write> writes_;                            // For each cursor.
  std::int64_t first_ = largest_capacity;                // The slots that are written lie from here,
  std::int64_t end_ = 0;                                 // to here.
  std::map<std::size_t, std::vector<std::byte>> saved_;  // By part.
  std::vector<Next> next_;
  bool may_use_variant_ = true;
};

void rehearse(Executor& executor, StateStore& state, std::span<const Tensor> inputs, std::span<Tensor> outputs,
              const RunExtras& extras) {
  const ForkGuard guard;
  StatefulRun(executor, state, inputs, extras).rehearse(outputs);
}

void run_model(Executor& executor, std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options,
               const RunExtras& extras) {
  const Program& program = executor.program();
  const Graph& graph = program.compiler().graph();
  if (!graph.state && options.state == nullptr) return executor.run(inputs, outputs, options, extras);
  const ForkGuard guard;
  if (options.state == nullptr)
    throw bad_argument(graph.source, "the model has state, and the run has none", "run a state from new_state");
  StateStore& state = StateStore::of(*options.state);
  if (&state.program() != &program)
    throw bad_argument(graph.source, "the state is another model's", "run it with the model that made it");
  located([&] { return graph.source; }, [&] { program.check_caller(inputs, outputs); });
  StatefulRun(executor, state, inputs, extras).run(outputs, options);
}

}  // namespace tandem
