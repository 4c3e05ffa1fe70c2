// Attention with the scores of only a few queries in memory at a time.

#include <cmath>

#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index query_block = 24;

// With at most this many queries for each head of keys, as when decoding, the keys and values are not packed.
constexpr Index most_direct_queries = 8;

// As in Routines::flushing_softmax.
constexpr float least_share = 4e-31F;

// A share that is flushed to zero would matter beside an extreme value.
bool are_moderate(const float* values, Index count) {
  return portable::all_lanes(count, [=](Index i) { return std::abs(values[i]) < 1e15F; });
}

// An operand with the axes batch, head, row and column.
struct Heads {
  Slot slot = no_slot;
  Strides strides = {0, 0, 0, 0};

  const float* row(Addresses addresses, Index batch, Index head, Index row = 0) const {
    return slot == no_slot ? nullptr
                           : floats_at(addresses, slot) + batch * strides[0] + head * strides[1] + row * strides[2];
  }
};

// As it lies, unless its rows must be contiguous and are not.
Heads read_heads(KernelChoice& choice, const Operand& operand, const Shape& shape, bool contiguous) {
  Strides strides = operand.layout.strides;
  if (contiguous && operand.shape().back() > 1 && strides.back() != 1) strides = row_major(operand.shape());
  return {add_read(choice, operand, strides), broadcast_strides(operand.shape(), strides, shape)};
}

class AttentionKernel {
 public:
  AttentionKernel(KernelChoice& choice, const Call& call, const Tuning& tuning)
      : routines_(*tuning.routines),
        heads_(call.inputs[0].shape()[1]),
        group_(heads_ / call.inputs[1].shape()[1]),
        queries_(call.inputs[0].shape()[2]),
        depth_(call.inputs[0].shape()[3]),
        keys_(call.inputs[2].shape()[2]),
        width_(call.inputs[2].shape()[3]),
        blocks_(call.inputs[0].shape()[0] * heads_ * divide_up(queries_, query_block)),
        threads_(threads_for(static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(keys_), blocks_,
                             tuning.threads)),
        zeroes_nan_rows_(call.attrs.flag("zero_nan_rows")),
        scale_(call.attrs.real("scale")),
        q_(read_heads(choice, call.inputs[0], call.inputs[0].shape(), true)),
        k_(read_heads(choice, call.inputs[1], call.inputs[1].shape(), false)),
        v_(read_heads(choice, call.inputs[2], call.inputs[2].shape(), false)) {
    if (call.has_input(3))
      mask_ = read_heads(choice, call.inputs[3], {call.inputs[0].shape()[0], heads_, queries_, keys_}, true);
    // The heads of a query lie together, so joining them is a view.
    choice.outputs = {{queries_ * heads_ * width_, width_, heads_ * width_, 1}};
    choice.workspace_bytes = threads_ * thread_floats() * sizeof(float);
  }

  // Only a launch holds a scale for each key, so that planning takes no memory for a long sequence.
  Launch operator()(Queue& /*queue*/) const {
    if (is_direct()) return [*this](Addresses addresses) { run_directly(addresses); };
    return [*this, scales = std::vector(keys_, scale_)](Addresses addresses) { run(addresses, scales.data()); };
  }

 private:
  bool is_direct() const {
    return queries_ * group_ <= most_direct_queries && depth_ > 1 && width_ > 1 && k_.strides[3] == 1 &&
           v_.strides[3] == 1;
  }

  // Each thread takes a range of all the queries, a few of one head of keys at a time.
  void run_directly(Addresses addresses) const {
    parallel_for(threads_, [&](int part) {
      const Index per_keys = group_ * queries_;
      const Range rows = share_of(blocks_ * queries_, part, threads_);
      for (Index row = rows.begin; row < rows.end;) {
        const Index count = std::min({simd::FewRows::most, rows.end - row, per_keys - row % per_keys});
        attend(addresses, {row, row + count}, workspace_of(addresses) + part * thread_floats());
        row += count;
      }
    });
  }

  void attend(Addresses addresses, Range rows, float* scores) const {
    const Index batch = rows.begin / queries_ / heads_;
    const Index shared = rows.begin / queries_ % heads_ / group_;
    simd::FewRows dots{{}, {}, rows.size(), k_.row(addresses, batch, shared), k_.strides[2], keys_, depth_};
    simd::FewRows mix{{}, {}, rows.size(), v_.row(addresses, batch, shared), v_.strides[2], keys_, width_};
    std::array<const float*, simd::FewRows::most> masks{};
    for (Index i = 0; i < rows.size(); ++i) {
      const Index head = (rows.begin + i) / queries_ % heads_;
      const Index query = (rows.begin + i) % queries_;
      dots.inputs[i] = q_.row(addresses, batch, head, query);
      mix.inputs[i] = dots.outputs[i] = scores + i * keys_;
      mix.outputs[i] = output_of(addresses) + ((batch * queries_ + query) * heads_ + head) * width_;
      masks[i] = mask_.row(addresses, batch, head, query);
    }
    routines_.dot_rows(dots);
    for (Index i = 0; i < rows.size(); ++i) {
      for (Index key = 0; key < keys_; ++key) scores[i * keys_ + key] *= scale_;
      for (Index key = 0; masks[i] != nullptr && key < keys_; ++key) scores[i * keys_ + key] += masks[i][key];
    }
    routines_.softmax(scores, scores, rows.size(), keys_);
    zero_nan_rows(scores, rows.size());
    flush_tiny_shares(std::span(scores, rows.size() * keys_), mix);
    routines_.mix_rows(mix);
  }

  // They are rare, so the values are looked at only when there is one.
  static void flush_tiny_shares(std::span<float> shares, const simd::FewRows& values) {
    const auto is_tiny = [](float share) { return (share > 0) & (share < least_share); };
    if (portable::all_lanes(std::ssize(shares), [&](Index i) { return !is_tiny(shares[i]); })) return;
    for (Index row = 0; row < values.rows; ++row) {
      if (!are_moderate(values.matrix + row * values.stride, values.columns)) return;
    }
    std::ranges::replace_if(shares, is_tiny, 0.0F);
  }

  void zero_nan_rows(float* shares, Index rows) const {
    for (float* row = shares; zeroes_nan_rows_ && row != shares + rows * keys_; row += keys_) {
      if (std::isnan(*row)) std::fill_n(row, keys_, 0.0F);
    }
  }

  void run(Addresses addresses, const float* scales) const {
    parallel_for(threads_, [&](int part) {
      float* keys = workspace_of(addresses) + part * thread_floats();
      float* values = keys + key_floats();
      float* scores = values + value_floats();
      const Index per_head = divide_up(queries_, query_block);
      const Range blocks = share_of(blocks_, part, threads_);
      bool may_flush = true;
      for (Index block = blocks.begin; block < blocks.end; ++block) {
        const Index batch = block / per_head / heads_;
        const Index head = block / per_head % heads_;
        const auto [first, end] = share_of(queries_, block % per_head, per_head);
        if (block == blocks.begin || (first == 0 && head % group_ == 0)) {
          const Index shared = head / group_;
          routines_.pack({k_.row(addresses, batch, shared), depth_, keys_, k_.strides[3], k_.strides[2], scales}, keys);
          routines_.pack({v_.row(addresses, batch, shared), keys_, width_, v_.strides[2], v_.strides[3]}, values);
          may_flush = are_moderate(values, routines_.packed_count(keys_, width_));
        }
        routines_.multiply(
            {.a = simd::one_strip(q_.row(addresses, batch, head, first), q_.strides[2], depth_),
             .b = keys,
             .c = scores,
             .c_stride = keys_,
             .rows = end - first,
             .columns = keys_,
             .finish = {.residual = mask_.row(addresses, batch, head, first), .residual_stride = mask_.strides[2]}});
        (may_flush ? routines_.flushing_softmax : routines_.softmax)(scores, scores, end - first, keys_);
        zero_nan_rows(scores, end - first);
        routines_.multiply({.a = simd::one_strip(scores, keys_, keys_),
                            .b = values,
                            .c = output_of(addresses) + ((batch * queries_ + first) * heads_ + head) * width_,
                            .c_stride = heads_ * width_,
                            .rows = end - first,
                            .columns = width_});
      }
    });
  }

  Index key_floats() const { return in_lines(routines_.packed_count(depth_, keys_)); }
  Index value_floats() const { return in_lines(routines_.packed_count(keys_, width_)); }
  Index thread_floats() const {
    return is_direct() ? in_lines(simd::FewRows::most * keys_)
                       : key_floats() + value_floats() + in_lines(query_block * keys_);
  }

  const simd::Routines& routines_;
  Index heads_;
  Index group_;  // The heads of queries that one head of keys serves.
  Index queries_;
  Index depth_;
  Index keys_;
  Index width_;
  Index blocks_;
  int threads_;
  bool zeroes_nan_rows_;
  float scale_;
  Heads q_;
  Heads k_;
  Heads v_;
  Heads mask_;
};

}  // namespace

bool keeps_attention(const Call& call) {
  if (!call.is("DotProductAttention") || call.outputs[0].dtype() != DType::float32) return false;
  const bool masks_each_key =
      !call.has_input(3) || (call.inputs[3].rank() > 0 && call.inputs[3].shape().back() == call.inputs[1].shape()[2]);
  return call.inputs[1].type.count() > 0 && call.inputs[1].shape()[2] <= longest_listed_axis && masks_each_key;
}

std::optional<KernelChoice> choose_attention(const Group& group, const Tuning& tuning) {
  if (group.size() != 1 || !keeps_attention(group.front())) return std::nullopt;
  KernelChoice choice{.name = "tiled:attention"};
  choice.kernel = AttentionKernel(choice, group.front(), tuning);
  return choice;
}

}  // namespace tandem::cpu::tiled
