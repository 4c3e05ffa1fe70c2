#include "runtime/state/cursor_writes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/bad_argument.h"
#include "base/text.h"

namespace tandem {
namespace {

Ints integers_in(const Tensor& tensor) {
  if (tensor.dtype() == DType::int32)
    return {tensor.values<std::int32_t>().begin(), tensor.values<std::int32_t>().end()};
  return {tensor.values<std::int64_t>().begin(), tensor.values<std::int64_t>().end()};
}

}  // namespace

std::int64_t tokens_at(const Cursor& cursor, std::span<const Tensor> inputs) {
  return cursor.tokens ? inputs[cursor.tokens->input].shape()[cursor.tokens->axis] : cursor.fixed_tokens;
}

Error state_is_full(const StateSpec& state, std::int64_t needed) {
  return bad_argument(
      concat("the state is full: the run needs ", needed, " positions, and its capacity is ", state.capacity),
      "truncate it, start a new one, or load the model with a larger --capacity");
}

Error wrong_total(const Graph& graph, std::span<const Tensor> inputs, InputAxis at, std::int64_t total) {
  return bad_argument(
      concat("input ", quote(graph.input_specs[at.input].name)),
      concat("its length is ", inputs[at.input].shape()[at.axis], ", but the old tokens and the new are ", total),
      "let it cover both, and use truncate to drop old ones");
}

void CursorWrites::find() {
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
void CursorWrites::require_right_padding(std::size_t row) const {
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
CursorWrites::Write CursorWrites::write_at(std::size_t index, const Ints& places) {
  const Cursor& cursor = spec_.cursors[index];
  const std::int64_t tokens = tokens_at(cursor, inputs_);
  Ints held = state_.rows_[index];
  held.resize(places.size());
  for (const auto [input, axis] : spec_.total_axes) {
    if (inputs_[input].shape()[axis] < tokens)
      throw wrong_total(graph_, inputs_, {input, axis}, state_.length_ + tokens);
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
    if (start + tokens > spec_.capacity) throw state_is_full(spec_, start + tokens);
    write.starts.push_back(start);
    if (is_padded && place >= 0) require_right_padding(row);
    write.rows.push_back(is_padded ? place + 1 : std::max(held[row], start + tokens));
    end_ = std::max(end_, start + tokens);
    first_ = std::min(first_, start);
  }
  return write;
}

void CursorWrites::save_overwritten() {
  const auto overwrites = [&](std::size_t cursor) {
    const Ints& held = state_.rows_[cursor];
    return !held.empty() && !std::ranges::equal(writes_[cursor].starts, held, std::greater_equal());
  };
  for (std::size_t part = 0; part < spec_.tensors.size() && !state_.is_new_; ++part) {
    if (!state_.has_open_slots(part) || !overwrites(spec_.tensors[part].cursor)) continue;
    const std::size_t bytes = state_.position_bytes(part);
    std::vector<std::byte>& saved = saved_[part];
    saved.resize((end_ - first_) * bytes);
    device_of(part).read(saved.data(), state_.parts_[part].current.memory.get() + first_ * bytes, saved.size());
  }
}

// The slots that the run wrote in rows that are shorter than the longest.
void CursorWrites::clear_short_rows(std::size_t part) const {
  const std::size_t cursor = spec_.tensors[part].cursor;
  const Ints& starts = writes_[cursor].starts;
  const auto rows = static_cast<std::size_t>(state_.parts_[part].type.shape[0]);
  if (starts.size() != rows || rows == 0) return;
  const std::vector<std::byte> zeros(state_.position_bytes(part) / rows);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::int64_t end = std::min(state_.written_, starts[row] + tokens_at(spec_.cursors[cursor], inputs_));
    for (std::int64_t slot = starts[row]; slot < end; ++slot)
      device_of(part).write(state_.parts_[part].current.memory.get() + (slot * rows + row) * zeros.size(), zeros.data(),
                            zeros.size());
  }
}

void CursorWrites::undo() const {
  state_.clear_slots(state_.written_, end_);
  for (std::size_t part = 0; part < spec_.tensors.size(); ++part) {
    if (state_.has_open_slots(part)) clear_short_rows(part);
  }
  for (const auto& [part, saved] : saved_)
    device_of(part).write(state_.parts_[part].current.memory.get() + first_ * state_.position_bytes(part), saved.data(),
                          saved.size());
}

void CursorWrites::continue_rows() {
  for (const Ints& rows : state_.rows_) writes_.push_back({rows});
}

void CursorWrites::commit() {
  for (std::size_t cursor = 0; cursor < writes_.size(); ++cursor)
    state_.rows_[cursor] = std::move(writes_[cursor].rows);
  state_.written_ = std::max(state_.written_, end_);
}

}  // namespace tandem
