#include <cmath>
#include <numeric>

#include "graph/ops/nn/attention.h"
#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/loops/vectorized.h"
#include "kernels/portable/passes/plan.h"

namespace tandem::cpu::tiled {
namespace {

using simd::RunningSoftmax;

// Up to this many queries read the keys and values where they lie. More share packed tiles of them.
constexpr Index most_unpacked_queries = 4;
constexpr Index tile_keys = 128;
constexpr Index queries_per_task = 66;
constexpr Index least_keys_per_task = 32;

// A row of the result, over the keys so far.
struct Mean {
  RunningSoftmax& softmax;
  float* values;
};

class RangedKernel {
 public:
  RangedKernel(KernelChoice& choice, const Call& call, const Tuning& tuning)
      : routines_(*tuning.routines),
        options_(ops::AttentionOptions::of(call)),
        sight_(portable::sight_of(call)),
        batches_(call.outputs[0].shape()[0]),
        heads_(call.outputs[0].shape()[1]),
        key_heads_(call.inputs[ops::ranged::keys].shape()[1]),
        group_(heads_ / key_heads_),
        depth_(call.inputs[ops::ranged::keys].shape()[3]),
        keys_(call.inputs[ops::ranged::keys].shape()[2]),
        width_(call.outputs[0].shape()[3]),
        packs_(sight_.queries > most_unpacked_queries),
        chunks_(divide_up(sight_.queries, queries_per_task)),
        threads_(tuning.threads) {
    using namespace ops::ranged;
    const auto read = [&](Input input) {
      return Heads::read(choice, call.inputs[input], call.inputs[input].shape(), true);
    };
    q_ = read(queries);
    k_ = read(keys);
    v_ = read(values);
    if (call.has_input(mask)) {
      mask_ = Heads::read(choice, call.inputs[mask],
                          {batches_, heads_, sight_.queries, call.inputs[mask].shape().back()}, true);
    }
    if (call.has_input(ends)) ends_ = add_read(choice, call.inputs[ends], {1});
    if (call.has_input(ends)) ends_type_ = call.inputs[ends].dtype();
    if (call.has_input(sinks)) sinks_ = add_read(choice, call.inputs[sinks], {1});
    // With few queries, the keys are split too, so that the threads get equal shares.
    most_splits_ = packs_ ? 1 : threads_ / std::gcd<Index>(threads_, batches_);
    choice.workspace_bytes = (shared_floats() + threads_ * thread_floats()) * sizeof(float);
  }

  void operator()(Addresses addresses) const {
    Index longest = 0;
    for (Index batch = 0; batch < batches_; ++batch) {
      const Range seen = seen_by(addresses, batch, {0, sight_.queries});
      longest = std::max(longest, seen.size());
    }
    // A state has the heads of a position side by side, so a task that takes them all reads memory in order.
    const bool takes_all = !packs_ && k_.strides[1] < k_.strides[2];
    const Index heads = takes_all && (threads_ == 1 || longest >= threads_ * least_keys_per_task) ? key_heads_ : 1;
    const Index planes = batches_ * key_heads_ / heads;
    const Index splits =
        std::clamp<Index>(longest / least_keys_per_task, 1, packs_ ? 1 : threads_ / std::gcd<Index>(threads_, planes));
    const Index tasks = planes * chunks_ * splits;
    const auto work = static_cast<double>(batches_ * heads_ * sight_.queries * (depth_ + width_));
    const int threads = threads_for(2 * work * static_cast<double>(longest), tasks, threads_);
    // The last queries see the most keys, so they go first.
    std::atomic<Index> taken = 0;
    parallel_for(threads, [&](int thread) {
      for (Index next = taken++; next < tasks; next = taken++) {
        const Index plane = next % planes * heads;
        const Index rest = next / planes;
        const Range queries = share_of(sight_.queries, chunks_ - 1 - rest / splits, chunks_, 6);
        Task(*this, addresses, plane / key_heads_, {plane % key_heads_, plane % key_heads_ + heads}, queries,
             rest % splits, thread)
            .run(splits);
      }
    });
    for (Index row = 0; row < rows() && splits > 1; ++row) merge(addresses, row, splits);
  }

 private:
  // Some queries of the heads that share some heads of keys, against a split of those keys.
  class Task {
   public:
    Task(const RangedKernel& kernel, Addresses addresses, Index batch, Range key_heads, Range queries, Index split,
         int thread)
        : kernel_(kernel),
          routines_(kernel.routines_),
          addresses_(addresses),
          batch_(batch),
          key_heads_(key_heads),
          heads_{key_heads.begin * kernel.group_, key_heads.end * kernel.group_},
          queries_(queries),
          split_(split),
          end_(kernel.end_of(addresses, batch)),
          scores_(workspace_of(addresses) + kernel.shared_floats() + thread * kernel.thread_floats()) {}

    void run(Index splits) const {
      for_each_row([&](Index head, const Mean& mean) {
        const bool sinks = split_ == 0 && kernel_.sinks_ != no_slot;
        const float sink = sinks ? floats_at(addresses_, kernel_.sinks_)[head] : -INFINITY;
        mean.softmax = {sink, sink == -INFINITY ? 0 : std::isfinite(sink) ? 1 : NAN};
        std::fill_n(mean.values, kernel_.width_, 0.0F);
      });
      const Range keys = kernel_.seen_by(addresses_, batch_, queries_).share(split_, splits);
      for (Index first = keys.begin; first < keys.end; first += tile_keys) {
        const Range tile{first, std::min(first + tile_keys, keys.end)};
        if (kernel_.packs_ && add_packed(tile)) continue;
        for (Index query = queries_.begin; query < queries_.end; ++query) add_unpacked(seen_in(tile, query), query);
      }
      if (splits == 1) for_each_row([&](Index /*head*/, const Mean& mean) { kernel_.finish(mean); });
    }

   private:
    Mean mean_of(Index head, Index query) const {
      return kernel_.mean_of(addresses_, (batch_ * kernel_.sight_.queries + query) * kernel_.heads_ + head, split_);
    }

    void for_each_row(const auto& visit) const {
      for (Index query = queries_.begin; query < queries_.end; ++query) {
        for (Index head = heads_.begin; head < heads_.end; ++head) visit(head, mean_of(head, query));
      }
    }

    Range seen_in(Range tile, Index query) const {
      const auto [begin, end] = kernel_.sight_.of(query, end_);
      return {std::clamp(begin, tile.begin, tile.end), std::clamp(end, tile.begin, tile.end)};
    }

    // Turns one row's products with the keys into its shares of their values, and makes room for those in its mean.
    void share_out(float* scores, Range keys, Index head, Index query) const {
      const float* const mask = kernel_.mask_.row(addresses_, batch_, head, query);
      float scale = kernel_.options_.scale;
      if (const float cap = kernel_.options_.softcap; cap > 0) {
        std::for_each_n(scores, keys.size(), [&](float& score) { score *= scale / cap; });
        routines_.activate({Activation::Kind::tanh}, scores, 0, 1, keys.size());
        scale = cap;
      }
      const Mean mean = mean_of(head, query);
      routines_.extend_softmax(
          {scores, keys.size(), scale, mask != nullptr ? mask + keys.begin : nullptr, mean.values, kernel_.width_},
          mean.softmax);
    }

    // A tile's values are summed by themselves, so that rounding does not build up along many keys.
    void add_unpacked(Range keys, Index query) const {
      if (keys.size() == 0) return;
      const auto matrices_of = [&](const Heads& operand, Index columns) {
        return simd::HeadMatrices{operand.row<void>(addresses_, batch_, key_heads_.begin, keys.begin),
                                  operand.dtype,
                                  key_heads_.size(),
                                  keys.size(),
                                  columns,
                                  operand.strides[1],
                                  operand.strides[2]};
      };
      const Index width = kernel_.width_;
      float* const sums = scores_ + kernel_.score_floats();
      routines_.dot_rows({matrices_of(kernel_.k_, kernel_.depth_), kernel_.group_,
                          kernel_.q_.row(addresses_, batch_, heads_.begin, query), kernel_.q_.strides[1], scores_,
                          tile_keys});
      for (Index head = heads_.begin; head < heads_.end; ++head)
        share_out(scores_ + (head - heads_.begin) * tile_keys, keys, head, query);
      std::fill_n(sums, heads_.size() * width, 0.0F);
      routines_.mix_rows({matrices_of(kernel_.v_, width), kernel_.group_, scores_, tile_keys, sums, width});
      float* const means = mean_of(heads_.begin, query).values;
      portable::for_each_lane(heads_.size() * width, [=](Index i) { means[i] += sums[i]; });
    }

    // With `transposes`, the tile's rows become columns.
    void pack(const Heads& operand, Range tile, Index columns, bool transposes, float* to) const {
      const auto matrix = [&]<class T>(const T* first) {
        return transposes ? simd::Matrix<T>{first, columns, tile.size(), 1, operand.strides[2]}
                          : simd::Matrix<T>{first, tile.size(), columns, operand.strides[2], 1};
      };
      if (operand.dtype == DType::float32)
        return routines_.pack(matrix(operand.row(addresses_, batch_, key_heads_.begin, tile.begin)), to);
      routines_.pack_halves(matrix(operand.row<std::uint16_t>(addresses_, batch_, key_heads_.begin, tile.begin)),
                            reinterpret_cast<std::uint16_t*>(to));
    }

    static bool are_finite(const float* packed, Index count, DType dtype) {
      if (dtype == DType::float32)
        return portable::all_lanes(count, [=](Index i) { return std::abs(packed[i]) < INFINITY; });
      const int exponent = dtype == DType::float16 ? 0x7c00 : 0x7f80;
      const auto* const halves = reinterpret_cast<const std::uint16_t*>(packed);
      return portable::all_lanes(count, [=](Index i) { return (halves[i] & exponent) != exponent; });
    }

    // A key that a query does not see gets a share of zero. So this declines a tile whose values would spoil that.
    bool add_packed(Range tile) const {
      float* const keys = scores_ + kernel_.score_floats();
      float* const values = keys + kernel_.key_floats();
      const Index width = kernel_.width_;
      pack(kernel_.v_, tile, width, false, values);
      const bool is_all_seen =
          seen_in(tile, queries_.begin).end == tile.end && seen_in(tile, queries_.end - 1).begin == tile.begin;
      if (!is_all_seen && !are_finite(values, routines_.packed_count(tile.size(), width), kernel_.v_.dtype))
        return false;
      pack(kernel_.k_, tile, kernel_.depth_, true, keys);
      for (Index head = heads_.begin; head < heads_.end; ++head) {
        routines_.multiply({.a = simd::one_strip(kernel_.q_.row(addresses_, batch_, head, queries_.begin),
                                                 kernel_.q_.strides[2], kernel_.depth_),
                            .b = keys,
                            .b_type = kernel_.k_.dtype,
                            .c = scores_,
                            .c_stride = tile_keys,
                            .rows = queries_.size(),
                            .columns = tile.size()});
        for (Index query = queries_.begin; query < queries_.end; ++query) {
          float* const row = scores_ + (query - queries_.begin) * tile_keys;
          const Range seen = seen_in(tile, query);
          std::fill_n(row, seen.begin - tile.begin, 0.0F);
          share_out(row + (seen.begin - tile.begin), seen, head, query);
          std::fill(row + (seen.end - tile.begin), row + tile.size(), 0.0F);
        }
        float* const means = mean_of(head, queries_.begin).values;
        const Index stride = kernel_.heads_ * width;
        routines_.multiply({.a = simd::one_strip(scores_, tile_keys, tile.size()),
                            .b = values,
                            .b_type = kernel_.v_.dtype,
                            .c = means,
                            .c_stride = stride,
                            .rows = queries_.size(),
                            .columns = width,
                            .finish = {.residual = means, .residual_stride = stride}});
      }
      return true;
    }

    const RangedKernel& kernel_;
    const simd::Routines& routines_;
    Addresses addresses_;
    Index batch_;
    Range key_heads_;  // One, if the kernel packs.
    Range heads_;
    Range queries_;
    Index split_;
    Index end_;
    float* scores_;  // The thread's part of the workspace, in which packed keys and values, or sums, follow.
  };

  Index end_of(Addresses addresses, Index batch) const {
    return ends_ == no_slot ? keys_ : portable::load<Index>(ends_type_, addresses[ends_], batch);
  }

  Range seen_by(Addresses addresses, Index batch, Range queries) const {
    const Index end = end_of(addresses, batch);
    return {sight_.of(queries.begin, end).begin, sight_.of(queries.end - 1, end).end};
  }

  // The first split's means are the output. The workspace starts with every split's softmaxes and the others' means.
  Mean mean_of(Addresses addresses, Index row, Index split) const {
    float* const shared = workspace_of(addresses);
    return {reinterpret_cast<RunningSoftmax*>(shared)[split * rows() + row],
            split == 0 ? output_of(addresses) + row * width_
                       : shared + softmax_floats() + ((split - 1) * rows() + row) * width_};
  }

  void merge(Addresses addresses, Index row, Index splits) const {
    const Mean whole = mean_of(addresses, row, 0);
    for (Index split = 1; split < splits; ++split) {
      const Mean part = mean_of(addresses, row, split);
      const float peak = std::max(whole.softmax.peak, part.softmax.peak);
      const auto weight = [peak](RunningSoftmax of) {
        return of.peak == peak ? of.total : of.total * std::exp(of.peak - peak);
      };
      const float total = weight(whole.softmax) + weight(part.softmax);
      const float kept = total == 0 ? 1 : weight(whole.softmax) / total;
      const float added = total == 0 ? 1 : weight(part.softmax) / total;
      portable::for_each_lane(width_,
                              [=](Index i) { whole.values[i] = kept * whole.values[i] + added * part.values[i]; });
      whole.softmax = {peak, total};
    }
    finish(whole);
  }

  void finish(const Mean& mean) const {
    if (mean.softmax.total > 0) return;
    const bool is_zero = options_.zero_nan_rows || (mean.softmax.total == 0 && options_.zero_blind_rows);
    std::fill_n(mean.values, width_, is_zero ? 0.0F : NAN);
  }

  Index rows() const { return batches_ * sight_.queries * heads_; }
  Index softmax_floats() const { return in_lines(2 * most_splits_ * rows()); }
  Index shared_floats() const { return softmax_floats() + in_lines((most_splits_ - 1) * rows() * width_); }
  Index score_floats() const { return (packs_ ? std::max(queries_per_task + 6, group_) : heads_) * tile_keys; }
  Index key_floats() const { return in_lines(routines_.packed_count(depth_, tile_keys)); }
  Index thread_floats() const {
    const Index packed = packs_ ? key_floats() + routines_.packed_count(tile_keys, width_) : 0;
    return score_floats() + in_lines(std::max(packed, (packs_ ? group_ : heads_) * width_));
  }

  const simd::Routines& routines_;
  ops::AttentionOptions options_;
  portable::Sight sight_;
  Index batches_;
  Index heads_;
  Index key_heads_;
  Index group_;  // The heads of queries that one head of keys serves.
  Index depth_;
  Index keys_;
  Index width_;
  bool packs_;
  Index chunks_;  // Of queries.
  int threads_;
  Index most_splits_ = 1;
  Heads q_;
  Heads k_;
  Heads v_;
  Heads mask_;
  Slot ends_ = no_slot;
  DType ends_type_ = DType::int64;
  Slot sinks_ = no_slot;
};

}  // namespace

KernelChoice ranged_attention(const Call& call, const Tuning& tuning) {
  KernelChoice choice;
  const auto kernel = std::make_shared<const RangedKernel>(choice, call, tuning);
  choice.kernel = stateless([kernel](Addresses addresses) { (*kernel)(addresses); });
  return choice;
}

}  // namespace tandem::cpu::tiled
