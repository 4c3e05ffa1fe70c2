// Formats sizes, times, devices and tables for people.
#pragma once

#include <tandem/plan_summary.h>

#include <cstddef>
#include <string>
#include <vector>

namespace tandem {

// "512 B", "6.1 KiB", "97.4 MiB"
std::string describe_bytes(std::size_t bytes);

// "0.0042 ms", "12.3 ms"
std::string describe_time(double ms);

// What to call a time that a clock gave: "measured", or "simulated" if sim took part.
std::string timing_word(bool simulated);

// Right-aligned in ten columns.
std::string aligned_decimal(double number, int decimals);

// "cuda:0", "sim:0 (simulated)"
std::string describe(DeviceId device);

// One line, or two if long prompts have a placement of their own.
std::string describe(const TokenRates& rates);

std::string to_string(PlanSummary::CopyKind kind);

// Whether any part of the plan is on a simulated device.
bool is_simulated(const PlanSummary& plan);

// Indented lines with their columns aligned. Every cell is made printable.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace tandem
