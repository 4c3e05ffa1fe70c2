#include "runtime/state/state_store.h"

#include <algorithm>

#include "base/bad_argument.h"
#include "base/text.h"

namespace tandem {
namespace {

using Kind = StateTensor::Kind;

// Bytes pass through the host in pieces of this size.
constexpr std::size_t staging_bytes = 1 << 20;

constexpr int sole_user = 1 << 20;

void write_repeated(Device& device, std::byte* to, std::size_t bytes, std::span<const std::byte> pattern) {
  for (std::size_t done = 0; done < bytes; done += pattern.size())
    device.write(to + done, pattern.data(), std::min(pattern.size(), bytes - done));
}

void write_zeros(Device& device, std::byte* to, std::size_t bytes) {
  write_repeated(device, to, bytes, std::vector<std::byte>(std::min(bytes, staging_bytes)));
}

void copy_within(Device& device, std::byte* to, const std::byte* from, std::size_t bytes) {
  std::vector<std::byte> staged(std::min(bytes, staging_bytes));
  for (std::size_t done = 0; done < bytes; done += staging_bytes) {
    device.read(staged.data(), from + done, std::min(staging_bytes, bytes - done));
    device.write(to + done, staged.data(), std::min(staging_bytes, bytes - done));
  }
}

std::vector<TensorType> types_for_one_row(const Graph& graph) {
  if (!graph.state) throw bad_argument(graph.source, "the model was loaded without state", "load it with --state auto");
  const std::vector<Shape> shapes = typical_shapes(*graph.state, graph.input_specs, 1);
  std::vector<TensorType> types;
  for (const StateTensor& tensor : graph.state->tensors) types.push_back(initial_type(graph, tensor, shapes));
  return types;
}

}  // namespace

StateStore::Use::Use(const StateStore& store, bool only_reads)
    : users_(store.users_), count_(only_reads ? 1 : sole_user) {
  store.program_->refuse_if_inherited();
  if (const int others = users_.fetch_add(count_); others == 0 || (only_reads && others < sole_user)) return;
  users_ -= count_;
  throw Error({ErrorCode::busy, store.program_->compiler().graph().source, "the state is in use by another call",
               "give each thread a state of its own, as with copy"});
}

StateStore::StateStore(const std::shared_ptr<const Program>& program)
    : StateStore(program, types_for_one_row(program->compiler().graph())) {}

StateStore::StateStore(std::shared_ptr<const Program> program, const std::vector<TensorType>& types)
    : program_(std::move(program)) {
  const ForkGuard guard;
  program_->refuse_if_inherited();
  for (const DeviceId device : program_->compiler().staging().state_devices) parts_.push_back({device});
  if (program_->prelude()) prelude_ = std::make_unique<Executor>(program_->prelude());
  reset(types);
}

StateStore& StateStore::of(const State& state) {
  if (!state.store_) throw bad_argument("the state has been moved from", "use the one that it was moved to");
  return *state.store_;
}

std::vector<TensorType> StateStore::types() const {
  std::vector<TensorType> types;
  for (const Part& part : parts_) types.push_back(part.type);
  return types;
}

StateStore::Allocation StateStore::allocate(std::size_t part, std::size_t bytes) const {
  const Graph& graph = program_->compiler().graph();
  return located(
      [&] { return concat(graph.source, ", state ", quote(graph.input_specs[spec().tensors[part].input].name)); },
      [&] { return Allocation{allocate_pages(program_->device(parts_[part].device), bytes), bytes}; });
}

void StateStore::reset(const std::vector<TensorType>& types) {
  const Graph& graph = program_->compiler().graph();
  std::vector<std::size_t> sizes;
  DeviceBytes missing;
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    Part& part = parts_[index];
    sizes.push_back(capacity_bytes(graph, spec().tensors[index], types[index]));
    if (part.current.memory && part.current.bytes == sizes.back()) continue;
    part = {part.device};
    missing[part.device] += sizes.back() * spec().tensors[index].copies();
  }
  is_new_ = true;
  length_ = written_ = shortest_ = 0;
  rows_.assign(spec().cursors.size(), {});
  const auto allocate_all = [&] {
    for (std::size_t index = 0; index < parts_.size(); ++index) {
      Part& part = parts_[index];
      const bool is_replaced = spec().tensors[index].kind == Kind::replaced;
      if (is_replaced && !part.spare.memory) part.spare = allocate(index, sizes[index]);
      if (!part.current.memory) part.current = allocate(index, sizes[index]);
      if (is_replaced || has_open_slots(index))
        write_zeros(program_->device(part.device), part.current.memory.get(), sizes[index]);
      part.type = types[index];
    }
  };
  program_->with_room_for_state(missing, allocate_all);
}

std::size_t StateStore::position_bytes(std::size_t part) const {
  TensorType type = parts_[part].type;
  type.shape[spec().tensors[part].axis] = 1;
  return type.bytes();
}

bool StateStore::has_open_slots(std::size_t part) const {
  const StateTensor& tensor = spec().tensors[part];
  return tensor.kind == Kind::slotted && !spec().cursors[tensor.cursor].is_sequential;
}

void StateStore::clear_slots(std::int64_t begin, std::int64_t end) const {
  for (std::size_t index = 0; index < parts_.size() && begin < end; ++index) {
    if (!has_open_slots(index)) continue;
    const std::size_t bytes = position_bytes(index);
    write_zeros(program_->device(parts_[index].device), parts_[index].current.memory.get() + begin * bytes,
                (end - begin) * bytes);
  }
}

void StateStore::truncate(std::int64_t length) {
  const ForkGuard guard;
  const Use use(*this, false);
  const std::string& source = program_->compiler().graph().source;
  if (length < 0 || length > length_) {
    throw bad_argument(source, concat("a state of ", length_.load(), " positions cannot be truncated to ", length),
                       concat("give a length from 0 to ", length_.load()));
  }
  if (length > 0 && length < shortest_) {
    throw bad_argument(
        source,
        concat("a part of the state does not follow its positions, and last changed at a length of ", shortest_),
        concat("keep at least ", shortest_, " or none, or copy the state earlier"));
  }
  if (length == 0) return reset(types_for_one_row(program_->compiler().graph()));
  clear_slots(length, written_);
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const StateTensor& tensor = spec().tensors[index];
    if (tensor.kind != Kind::appended) continue;
    std::int64_t& size = parts_[index].type.shape[tensor.axis];
    size = std::min(size, length);
  }
  for (Ints& rows : rows_) {
    for (std::int64_t& row : rows) row = std::min(row, length);
  }
  length_ = written_ = length;
}

void StateStore::fill(std::span<const TensorType> types, std::int64_t length,
                      const std::function<Tensor(const TensorType&)>& make) {
  constexpr std::int64_t pattern_length = 16'411;  // A prime, so that few positions are alike.
  const ForkGuard guard;
  reset({types.begin(), types.end()});
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    const StateTensor& tensor = spec().tensors[index];
    const Tensor pattern = make({part.type.dtype, {pattern_length}});
    write_repeated(program_->device(part.device), part.current.memory.get(), part.current.bytes,
                   {pattern.data(), pattern.bytes()});
    if (tensor.kind == Kind::slotted) rows_[tensor.cursor].assign(part.type.shape[0], length);
  }
  length_ = written_ = length;
  is_new_ = false;
}

std::unique_ptr<StateStore> StateStore::copy() const {
  const ForkGuard guard;
  const Use use(*this, true);
  if (is_new_) return std::make_unique<StateStore>(program_);
  std::unique_ptr<StateStore> other(new StateStore(program_, types()));
  for (std::size_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    const bool is_slotted = spec().tensors[index].kind == Kind::slotted;
    copy_within(program_->device(part.device), other->parts_[index].current.memory.get(), part.current.memory.get(),
                is_slotted ? written_ * position_bytes(index) : part.type.bytes());
  }
  other->rows_ = rows_;
  other->length_ = length_.load();
  other->written_ = written_;
  other->shortest_ = shortest_;
  other->is_new_ = false;
  return other;
}

}  // namespace tandem
