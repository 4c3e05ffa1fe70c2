#include "report/format.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/text.h"

namespace tandem {
namespace {

// Counts characters rather than the bytes of UTF-8.
std::size_t width_of(const std::string& text) { return std::ranges::count_if(text, std::not_fn(continues_character)); }

}  // namespace

std::string describe_bytes(std::size_t bytes) {
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return concat(bytes, " B");
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  const long long tenths = std::llround(amount * 10);
  return concat(tenths / 10, '.', tenths % 10, ' ', units[unit]);
}

std::string describe_time(double ms) { return fixed_decimal(ms, ms < 0.1 ? 4 : ms < 1 ? 3 : ms < 10 ? 2 : 1) + " ms"; }

std::string timing_word(bool simulated) { return simulated ? "simulated" : "measured"; }

std::string aligned_decimal(double number, int decimals) {
  constexpr std::size_t columns = 10;
  const std::string text = fixed_decimal(number, decimals);
  return std::string(columns - std::min(columns, text.size()), ' ') + text;
}

std::string describe(DeviceId device) { return concat(device, device.type == DeviceType::sim ? " (simulated)" : ""); }

std::string describe(const TokenRates& rates) {
  std::string text = concat(fixed_decimal(rates.tokens_per_s, 1), " tokens a second");
  if (rates.prompt_tokens > 0)
    text += concat(", and ", fixed_decimal(rates.prompt_tokens_per_s, 1), " in a prompt of ", rates.prompt_tokens);
  if (rates.long_prompt_tokens > 0) {
    text += concat("\nPrompts of ", rates.long_prompt_tokens,
                   " tokens or more have a placement of their own, which streams ",
                   describe_bytes(rates.prompt_streamed_bytes), " of weights");
  }
  return text + '\n';
}

std::string to_string(PlanSummary::CopyKind kind) {
  constexpr std::array names{"input", "internal", "output", "weight"};
  return names.at(static_cast<std::size_t>(kind));
}

bool is_simulated(const PlanSummary& plan) {
  const auto on_sim = [](const auto& item) { return item.device.type == DeviceType::sim; };
  return std::ranges::any_of(plan.devices, on_sim) || std::ranges::any_of(plan.nodes, on_sim);
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  constexpr std::size_t widest_column = 60;  // One very long name must not push every row aside.
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], std::min(widest_column, width_of(printable(row[column]))));
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line += concat("  ", cell, std::string(widths[column] - std::min(widths[column], width_of(cell)), ' '));
    }
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace tandem
