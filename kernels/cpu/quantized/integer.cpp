// Integer products and convolutions. A thread copies a band of the image, with its padding, to memory of its own. Each
// window is then the same offsets from its first pixel, so only those of few channels are ever gathered.

#include <cstring>
#include <utility>

#include "graph/ops/nn/window.h"
#include "kernels/cpu/quantized/integer_weights.h"
#include "kernels/cpu/quantized/quantized.h"
#include "kernels/cpu/quantized/sum_epilogue.h"
#include "kernels/cpu/tiled/window_axis.h"

namespace tandem::cpu::quantized {
namespace {

using simd::divide_up;
using tiled::Range;
using tiled::WindowAxis;

static_assert(simd::run_depth <= simd::widest_panel);

constexpr Index band_bytes = 96 << 10;
constexpr Index most_band_bytes = 1 << 30;  // So that offsets have 32 bits.
constexpr Index most_depth = 1 << 20;
constexpr Index least_pixels_per_thread = 64;

// Of the time that float32 takes for as many operations.
constexpr double integer_slowdown = 0.5;

// An image with three spatial axes, of which the middle and then the last have size 1 if it has fewer. A *line* is all
// output pixels with one place on the first axis. The rows of a product are the lines of one image.
struct Geometry {
  Index images = 1;
  Index channels = 0;
  std::array<WindowAxis, 3> axes = {{{1}, {1}, {1}}};
  std::array<Index, 3> outputs = {1, 1, 1};
  Filters filters = {};
  Index taps_in_strip = 1;  // Those whose codes lie end to end in the image.

  // How much of the padded image some outputs cover.
  Index reach(int axis, Index count) const { return (count - 1) * axes[axis].stride + axes[axis].span(); }
  Index row_bytes() const { return reach(2, outputs[2]) * channels; }
  Index plane_bytes() const { return reach(1, outputs[1]) * row_bytes(); }
  Index strip_length() const { return taps_in_strip * filters.channels; }
  Index pixels_in_line() const { return outputs[1] * outputs[2]; }
};

Geometry geometry_of(const Call& call) {
  const Shape& input = call.inputs[0].shape();
  const Shape& weights = call.inputs[1].shape();
  Geometry geometry;
  if (call.is("IntegerMatMul") || is_pointwise(call)) {
    const bool is_by_column = call.is("ConvInteger") || call.attrs.flag("transB");
    const Index columns = weights[is_by_column ? 0 : 1];
    geometry.channels = weights[is_by_column ? 1 : 0];
    geometry.axes[0].size = geometry.outputs[0] = call.inputs[0].type.count() / geometry.channels;
    geometry.filters = {.count = columns,
                        .channels = geometry.channels,
                        .filter_stride = is_by_column ? geometry.channels : 1,
                        .channel_stride = is_by_column ? 1 : columns};
    return geometry;
  }
  geometry.images = input[0];
  geometry.channels = input[1];
  const int rank = call.inputs[0].rank() - 2;
  const auto place_of = [&](int axis) { return axis == 0 ? 0 : axis + 3 - rank; };
  for (int axis = 0; axis < rank; ++axis) {
    geometry.axes[place_of(axis)] = tiled::window_axis_of(call, axis);
    geometry.outputs[place_of(axis)] = call.outputs[0].shape()[2 + axis];
  }
  const WindowAxis& innermost = geometry.axes[place_of(rank - 1)];
  const Index groups = call.attrs.integer("group");
  geometry.filters = {.count = weights[0],
                      .groups = groups,
                      .channels = weights[1],
                      .taps = call.inputs[1].type.count() / weights[0] / weights[1]};
  geometry.taps_in_strip = groups == 1 && innermost.dilation == 1 ? innermost.kernel : 1;
  return geometry;
}

// Where each strip lies, from a window's first pixel.
std::vector<std::int32_t> strip_offsets(const Geometry& geometry) {
  const auto& [first, middle, last] = geometry.axes;
  std::vector<std::int32_t> offsets;
  for (Index tap = 0; tap < geometry.filters.taps; tap += geometry.taps_in_strip) {
    offsets.push_back(
        static_cast<std::int32_t>(tap / last.kernel / middle.kernel * first.dilation * geometry.plane_bytes() +
                                  tap / last.kernel % middle.kernel * middle.dilation * geometry.row_bytes() +
                                  tap % last.kernel * last.dilation * geometry.channels));
  }
  return offsets;
}

class IntegerKernel {
 public:
  IntegerKernel(const Call& call, SumEpilogue epilogue, const Tuning& tuning, KernelChoice& choice)
      : routines_(*tuning.routines->quantized),
        geometry_(geometry_of(call)),
        epilogue_(std::move(epilogue)),
        grid_(grid_for(geometry_, routines_.panel, tuning.threads)),
        flip_(call.inputs[0].dtype() == DType::int8 ? 0x80 : 0),
        gathers_(!geometry_.filters.is_depthwise() && geometry_.filters.taps > geometry_.taps_in_strip &&
                 geometry_.strip_length() % simd::run_depth != 0),
        strips_(strip_offsets(geometry_)) {
    const Filters& filters = geometry_.filters;
    const Index length = gathers_ ? filters.depth() : geometry_.strip_length();
    for (const std::int32_t strip : std::span(strips_).first(gathers_ ? 1 : strips_.size())) {
      for (Index k = 0; k < length; k += simd::run_depth) offsets_.push_back(static_cast<std::int32_t>(strip + k));
    }
    if (filters.is_depthwise() && offsets_.size() % 2 != 0) offsets_.push_back(offsets_.back());
    const auto is_plain = [&](int axis) {
      return geometry_.axes[axis].pad == 0 &&
             geometry_.reach(axis, geometry_.outputs[axis]) == geometry_.axes[axis].size;
    };
    reads_in_place_ = flip_ == 0 && filters.taps == 1 && is_plain(0) && is_plain(1) && is_plain(2);
    band_lines_ = std::clamp<Index>(
        (band_bytes / geometry_.plane_bytes() - geometry_.axes[0].span()) / geometry_.axes[0].stride + 1,
        std::min(geometry_.outputs[0], divide_up(simd::most_summed_rows, geometry_.pixels_in_line())),
        geometry_.outputs[0]);
    // A run, a panel or a vector may reach past the last pixel.
    const auto with_slack = [](Index bytes) { return simd::round_up(bytes + simd::widest_panel, 64) | 64; };
    const Index band = with_slack(geometry_.reach(0, band_lines_) * geometry_.plane_bytes());
    const Index windows = with_slack(simd::most_summed_rows * filters.depth());
    layout_.gathered = reads_in_place_ && filters.channels % simd::run_depth == 0 ? 0 : band;
    layout_.product = layout_.gathered + (gathers_ ? windows : 0);
    layout_.bytes =
        layout_.product + (filters.is_depthwise()
                               ? 0
                               : routines_.scratch_bytes(band_lines_ * geometry_.pixels_in_line(), filters.depth()));

    const auto order = call.is("ConvInteger") ? channels_last : row_major;
    choice.name = filters.is_depthwise()   ? "quantized:depthwise"
                  : call.is("ConvInteger") ? "quantized:conv"
                                           : "quantized:product";
    choice.outputs = {order(call.outputs[0].shape())};
    workspaces_ = tiled::ThreadWorkspaces(choice, simd::divide_up(layout_.bytes, sizeof(float)), grid_.parts(), tuning);
    choice.slowdown = integer_slowdown;
    tiled::add_read(choice, call.inputs[0], order(call.inputs[0].shape()));
    choice.operands.emplace_back(
        pack_filters(call.inputs[1], call.has_input(3) ? call.inputs[3] : Operand(), filters, *tuning.routines));
    if (call.has_input(2)) zero_slot_ = tiled::add_read(choice, call.inputs[2], row_major(call.inputs[2].shape()));
    epilogue_.bind(choice, choice.outputs[0], *tuning.routines);
  }

  void operator()(Addresses addresses) const {
    parallel_for(grid_.parts(), [&](int part) {
      const Index lines = geometry_.outputs[0];
      const Range own = grid_.rows(part);
      for (Index line = own.begin, count = 0; line < own.end; line += count) {
        const Index left = std::min(own.end - line, lines - line % lines);
        count = divide_up(left, divide_up(left, band_lines_));
        run_band(addresses, part, line / lines, {line % lines, line % lines + count});
      }
    });
  }

 private:
  static constexpr Slot input_slot = 0;
  static constexpr Slot weights_slot = 1;

  // Its rows are the lines of all images, and its columns are panels.
  static tiled::Grid grid_for(const Geometry& geometry, Index panel, int threads) {
    const Filters& filters = geometry.filters;
    const Index lines = geometry.images * geometry.outputs[0];
    const double work = static_cast<double>(lines * geometry.pixels_in_line() + 4) *
                        static_cast<double>(filters.count) * static_cast<double>(filters.taps * filters.channels + 16);
    const Index least_lines =
        filters.is_depthwise() ? 1 : divide_up(least_pixels_per_thread, geometry.pixels_in_line());
    return {lines, least_lines, filters.panels(panel), 1,
            tiled::threads_for(work / 2, lines * filters.panels(panel), threads)};
  }

  // As an unsigned code.
  std::uint8_t input_zero(Addresses addresses) const {
    return flip_ ^ (zero_slot_ == tiled::no_slot ? 0 : static_cast<std::uint8_t>(*addresses[zero_slot_]));
  }

  void copy_codes(const std::uint8_t* from, Index count, std::uint8_t* to) const {
    if (flip_ == 0) std::memcpy(to, from, count);
    if (flip_ != 0) std::transform(from, from + count, to, [](std::uint8_t code) { return code ^ 0x80; });
  }

  void copy_band(const std::uint8_t* image, Range lines, std::uint8_t zero, std::uint8_t* to) const {
    const auto& [first, middle, last] = geometry_.axes;
    const Index row_bytes = geometry_.row_bytes();
    const Index rows = geometry_.plane_bytes() / row_bytes;
    const Index lead = std::min(row_bytes, last.pad * geometry_.channels);
    const Index held = std::min(row_bytes - lead, last.size * geometry_.channels);
    const Index top = first.place(lines.begin, 0);
    for (Index plane = top; plane < top + geometry_.reach(0, lines.size()); ++plane) {
      for (Index row = -middle.pad; row < rows - middle.pad; ++row, to += row_bytes) {
        if (!first.holds(plane) || !middle.holds(row)) {
          std::fill_n(to, row_bytes, zero);
          continue;
        }
        std::fill_n(to, lead, zero);
        copy_codes(image + (plane * middle.size + row) * last.size * geometry_.channels, held, to + lead);
        std::fill(to + lead + held, to + row_bytes, zero);
      }
    }
  }

  void run_band(Addresses addresses, int part, Index image, Range lines) const {
    const auto& [first, middle, last] = geometry_.axes;
    const Index plane_bytes = geometry_.plane_bytes();
    const auto* const codes = reinterpret_cast<const std::uint8_t*>(addresses[input_slot]) +
                              image * first.size * middle.size * last.size * geometry_.channels;
    auto* const scratch = reinterpret_cast<std::uint8_t*>(workspaces_.of(addresses, part));
    // A partial run is read whole, so the last lines are then copied.
    const bool is_in_place = reads_in_place_ && (layout_.gathered == 0 ||
                                                 (geometry_.outputs[0] - lines.end) * plane_bytes >= simd::run_depth);
    if (!is_in_place) copy_band(codes, lines, input_zero(addresses), scratch);
    const std::uint8_t* const band = is_in_place ? codes + lines.begin * first.stride * plane_bytes : scratch;

    const Index pixels = lines.size() * geometry_.pixels_in_line();
    const Index first_pixel = (image * geometry_.outputs[0] + lines.begin) * geometry_.pixels_in_line();
    const Index blocks = divide_up(pixels, simd::most_summed_rows);
    const std::array steps{first.stride * plane_bytes, middle.stride * geometry_.row_bytes(),
                           last.stride * geometry_.channels};
    const std::array outputs = geometry_.outputs;
    std::array<Index, 3> at = {};
    // If a line is one pixel, the windows are evenly spaced throughout.
    const bool is_flat = geometry_.pixels_in_line() == 1;
    for (Index block = 0; block < blocks; ++block) {
      const Range own = tiled::share_of(pixels, block, blocks, 4);
      std::array<const std::uint8_t*, simd::most_summed_rows> windows;
      for (Index filled = 0; filled < own.size();) {
        const Index count = is_flat ? own.size() : std::min(own.size() - filled, outputs[2] - at[2]);
        const Index step = steps[is_flat ? 0 : 2];
        const std::uint8_t* window = band + at[0] * steps[0] + at[1] * steps[1] + at[2] * steps[2];
        for (const Index end = filled + count; filled < end; ++filled, window += step) windows[filled] = window;
        at[is_flat ? 0 : 2] += count;
        if (at[2] == outputs[2])
          at = at[1] + 1 < outputs[1] ? std::array{at[0], at[1] + 1, Index{}} : std::array<Index, 3>{at[0] + 1};
      }
      run_block(addresses, scratch, std::span(windows).first(own.size()), first_pixel + own.begin, grid_.columns(part));
    }
  }

  // Copies each window's strips end to end, and points the window at its copy.
  void gather(std::span<const std::uint8_t*> windows, std::uint8_t* to) const {
    constexpr Index piece = 16;
    const std::span strips = strips_;
    const Index length = geometry_.strip_length();
    for (const std::uint8_t*& window : windows) {
      const std::uint8_t* const from = std::exchange(window, to);
      for (const std::int32_t strip : strips) {
        for (Index k = 0; k < length; k += piece) std::memcpy(to + k, from + strip + k, piece);
        to += length;
      }
    }
  }

  // Weights' zero points take their share of each window's sum of codes. `totals` keeps those for the next panel.
  void subtract_zeros(std::span<const std::uint8_t* const> windows, const simd::PanelHeader& header, bool& has_totals,
                      std::uint32_t* totals, std::int32_t* sums) const {
    const Index length = gathers_ ? geometry_.filters.depth() : geometry_.strip_length();
    for (std::size_t row = 0; row < windows.size(); ++row, sums += routines_.panel) {
      if (!has_totals) totals[row] = 0;
      for (const std::int32_t strip : std::span(strips_).first(has_totals ? 0 : gathers_ ? 1 : strips_.size()))
        totals[row] += routines_.sum_of_codes(windows[row] + strip, length);
      for (Index i = 0, total = totals[row], panel = routines_.panel; i < panel; ++i)
        sums[i] = static_cast<std::int32_t>(static_cast<std::uint32_t>(sums[i]) -
                                            static_cast<std::uint32_t>(total * header.zeros[i]));
    }
    has_totals = true;
  }

  void run_block(Addresses addresses, std::uint8_t* scratch, std::span<const std::uint8_t* const> pixels,
                 Index first_pixel, Range panels) const {
    const Index in_group = geometry_.filters.panels_in_group(routines_.panel);
    if (!gathers_ && geometry_.filters.columns_in_group() == geometry_.filters.count)
      return run_group(addresses, scratch, pixels, first_pixel, 0, panels);
    std::array<const std::uint8_t*, simd::most_summed_rows> room;
    const std::span windows = std::span(room).first(pixels.size());
    for (Index group = panels.begin / in_group; group * in_group < panels.end; ++group) {
      std::ranges::transform(pixels, room.begin(),
                             [&](auto* pixel) { return pixel + group * geometry_.filters.channels; });
      if (gathers_) gather(windows, scratch + layout_.gathered);
      run_group(addresses, scratch, windows, first_pixel, group,
                {std::max(panels.begin, group * in_group), std::min(panels.end, (group + 1) * in_group)});
    }
  }

  void run_group(Addresses addresses, std::uint8_t* scratch, std::span<const std::uint8_t* const> windows,
                 Index first_pixel, Index group, Range panels) const {
    const Filters& filters = geometry_.filters;
    const Index first_panel = group * filters.panels_in_group(routines_.panel);
    const Index columns_in_group = filters.columns_in_group();
    const Index panel_bytes = filters.panel_bytes(routines_);
    alignas(64) std::int32_t sums[simd::most_summed_rows * simd::widest_panel];
    std::uint32_t totals[simd::most_summed_rows];
    bool has_totals = false;
    const simd::CodeRows rows{windows, offsets_, input_zero(addresses),
                              reinterpret_cast<std::byte*>(scratch + layout_.product)};
    if (!filters.is_depthwise()) routines_.measure(rows, filters.depth());
    simd::Requantization work{.sums = sums, .rows = std::ssize(windows), .stride = filters.count};
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      const Index column = (panel - first_panel) * routines_.panel;
      const std::byte* const packed = addresses[weights_slot] + panel * panel_bytes;
      work.columns = std::min(routines_.panel, columns_in_group - column);
      if (filters.is_depthwise()) {
        routines_.depthwise(rows, column, packed, sums);
      } else {
        const auto& header = *reinterpret_cast<const simd::PanelHeader*>(packed);
        routines_.multiply(rows, packed, sums);
        if (header.has_zeros) subtract_zeros(windows, header, has_totals, totals, sums);
      }
      const Index filter = group * columns_in_group + column;
      epilogue_.apply(addresses, work, filter, first_pixel * filters.count + filter);
    }
  }

  const simd::QuantizedRoutines& routines_;
  Geometry geometry_;
  SumEpilogue epilogue_;
  tiled::Grid grid_;
  tiled::ThreadWorkspaces workspaces_;
  std::uint8_t flip_;  // Turns a signed code into an unsigned one.
  bool gathers_;       // Since a run of codes must lie together.
  std::vector<std::int32_t> strips_;
  std::vector<std::int32_t> offsets_;  // Of each run or, if it is depthwise, each tap.
  bool reads_in_place_ = false;
  Index band_lines_ = 0;
  // Where the parts of a thread's scratch start. The padded band is first.
  struct {
    Index gathered, product, bytes;
  } layout_ = {};
  Slot zero_slot_ = tiled::no_slot;
};

}  // namespace

bool keeps_integer(const Call& call) {
  if (!call.is("ConvInteger") && !call.is("IntegerMatMul")) return false;
  if (!call.inputs[1].constant || call.inputs[0].type.count() == 0 || call.inputs[1].type.count() == 0 ||
      (call.has_input(2) && call.inputs[2].type.count() != 1) || (call.has_input(3) && !call.inputs[3].constant) ||
      (call.is("IntegerMatMul") && call.inputs[1].rank() != 2)) {
    return false;
  }
  const Geometry geometry = geometry_of(call);
  auto band = static_cast<double>(geometry.channels) *
              static_cast<double>(geometry.reach(0, divide_up(simd::most_summed_rows, geometry.pixels_in_line())));
  for (const int axis : {1, 2}) band *= static_cast<double>(geometry.reach(axis, geometry.outputs[axis]));
  return band < most_band_bytes && geometry.filters.depth() < most_depth;
}

bool fuses_integer(const Group& group) { return keeps_integer(group.front()) && SumEpilogue::match(group, true); }

std::optional<KernelChoice> choose_integer(const Group& group, const Tuning& tuning) {
  std::optional<SumEpilogue> epilogue = keeps_integer(group.front()) ? SumEpilogue::match(group) : std::nullopt;
  if (!epilogue) return std::nullopt;
  KernelChoice choice;
  const auto kernel = std::make_shared<const IntegerKernel>(group.front(), std::move(*epilogue), tuning, choice);
  choice.kernel = tiled::stateless([kernel](Addresses addresses) { (*kernel)(addresses); });
  return choice;
}

}  // namespace tandem::cpu::quantized
