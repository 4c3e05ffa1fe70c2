#include <array>
#include <cmath>

#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/loops/vectorized.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index usual_query_block = 24;
constexpr Index most_query_block = 64;    // A head with no more queries or keys than this is taken whole.
constexpr Index most_fetched_keys = 256;  // With more, the arithmetic far outweighs the wait for memory.

// A share that is flushed to zero would matter beside an extreme value.
bool are_moderate(const float* values, Index count) {
  return portable::all_lanes(count, [=](Index i) { return std::abs(values[i]) < 1e15F; });
}

class DenseKernel {
 public:
  DenseKernel(KernelChoice& choice, const Call& call, const Tuning& tuning)
      : routines_(*tuning.routines),
        heads_(call.inputs[0].shape()[1]),
        group_(heads_ / call.inputs[1].shape()[1]),
        queries_(call.inputs[0].shape()[2]),
        depth_(call.inputs[0].shape()[3]),
        keys_(call.inputs[2].shape()[2]),
        width_(call.inputs[2].shape()[3]),
        query_block_(std::max(queries_, keys_) <= most_query_block ? most_query_block : usual_query_block),
        blocks_(call.inputs[0].shape()[0] * heads_ * divide_up(queries_, query_block_)),
        threads_(threads_for(static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(keys_), blocks_,
                             tuning.threads)),
        zeroes_nan_rows_(call.attrs.flag("zero_nan_rows")),
        scale_(call.attrs.real("scale")),
        q_(Heads::read(choice, call.inputs[0], call.inputs[0].shape(), true)),
        k_(Heads::read(choice, call.inputs[1], call.inputs[1].shape(), false)),
        v_(Heads::read(choice, call.inputs[2], call.inputs[2].shape(), false)) {
    if (call.has_input(3))
      mask_ = Heads::read(choice, call.inputs[3], {call.inputs[0].shape()[0], heads_, queries_, keys_}, true);
    workspaces_ = ThreadWorkspaces(choice, thread_floats(), threads_, tuning);
  }

  // Only a launch holds a scale for each key, so that planning takes no memory for a long sequence.
  Launch operator()(Queue& /*queue*/) const {
    return [*this, scales = std::vector(keys_, scale_)](Addresses addresses) { run(addresses, scales.data()); };
  }

 private:
  // Turns the scores into shares of the totals. Beside extreme values those must be 1, lest a sum overflow.
  void share_out(float* scores, Index rows, bool may_flush, float* totals) const {
    if (may_flush) {
      std::fill(scores + rows * stride(), scores + round_up(rows, 4) * stride(), 0.0F);
      routines_.exponentiate(scores, rows, keys_, totals);
    }
    for (Index index = 0; index < rows; ++index) {
      float* const row = scores + index * stride();
      if (!may_flush) {
        routines_.softmax(row, row, 1, keys_);
        totals[index] = std::isnan(*row) ? NAN : 1;
      }
      if (!zeroes_nan_rows_ || !std::isnan(totals[index])) continue;
      std::fill_n(row, keys_, 0.0F);
      totals[index] = 1;
    }
  }

  void divide(float* first, Index rows, const float* totals) const {
    portable::vectorized([=, width = width_, stride = heads_ * width_] {
      for (Index row = 0; row < rows; ++row) {
        const float factor = 1 / totals[row];
#pragma omp simd
        for (Index i = 0; i < width; ++i) first[row * stride + i] *= factor;
      }
    });
  }

  // The processor does not foresee a head's short rows, which lie far apart. So each block asks for its share of them.
  void fetch_for(Addresses addresses, Index block) const {
    const Index per_head = divide_up(queries_, query_block_);
    const auto fetch = [&](const Heads& operand, Index group, Index rows, Index length) {
      constexpr Index line = 16;
      if (operand.slot == no_slot || operand.strides[3] != 1) return;
      const Range own = share_of(rows, block % per_head, per_head);
      const float* row =
          operand.row(addresses, block / per_head / heads_, block / per_head % heads_ / group, own.begin);
      for (Index left = own.size(); left > 0; --left, row += operand.strides[2]) {
        for (Index i = 0; i < length; i += line) __builtin_prefetch(row + i, 0, 2);
      }
    };
    fetch(q_, 1, queries_, depth_);
    fetch(k_, group_, keys_, depth_);
    fetch(v_, group_, keys_, width_);
    if (mask_.strides[2] != 0) fetch(mask_, 1, queries_, keys_);
  }

  void run(Addresses addresses, const float* scales) const {
    parallel_for(threads_, [&](int part) {
      float* keys = workspaces_.of(addresses, part);
      float* values = keys + key_floats();
      float* scores = values + value_floats();
      const Index per_head = divide_up(queries_, query_block_);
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
             .c_stride = stride(),
             .rows = end - first,
             .columns = mask_.slot == no_slot ? stride() : keys_,
             .finish = {.residual = mask_.row(addresses, batch, head, first), .residual_stride = mask_.strides[2]}});
        if (keys_ <= most_fetched_keys && block + per_head < blocks.end) fetch_for(addresses, block + per_head);
        std::array<float, most_query_block> totals;
        share_out(scores, end - first, may_flush, totals.data());
        float* const output = output_of(addresses) + ((batch * queries_ + first) * heads_ + head) * width_;
        routines_.multiply({.a = simd::one_strip(scores, stride(), keys_),
                            .b = values,
                            .c = output,
                            .c_stride = heads_ * width_,
                            .rows = end - first,
                            .columns = width_});
        divide(output, end - first, totals.data());
      }
    });
  }

  Index stride() const { return round_up(keys_, routines_.lanes); }  // Of the scores.
  Index key_floats() const { return in_lines(routines_.packed_count(depth_, keys_)); }
  Index value_floats() const { return in_lines(routines_.packed_count(keys_, width_)); }
  Index thread_floats() const { return key_floats() + value_floats() + in_lines(query_block_ * stride()); }

  const simd::Routines& routines_;
  Index heads_;
  Index group_;  // The heads of queries that one head of keys serves.
  Index queries_;
  Index depth_;
  Index keys_;
  Index width_;
  Index query_block_;
  Index blocks_;
  int threads_;
  bool zeroes_nan_rows_;
  float scale_;
  Heads q_;
  Heads k_;
  Heads v_;
  Heads mask_;
  ThreadWorkspaces workspaces_;
};

}  // namespace

KernelChoice dense_attention(const Call& call, const Tuning& tuning) {
  KernelChoice choice;
  choice.kernel = DenseKernel(choice, call, tuning);
  return choice;
}

}  // namespace tandem::cpu::tiled
