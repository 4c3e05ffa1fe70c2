#pragma once

#include <tandem/plan_summary.h>

#include <cstddef>
#include <string>
#include <vector>

namespace tandem {

// "512 B", "6.1 KiB", "97.4 MiB"
std::string describe_bytes(std::size_t bytes);

// Right-aligned in ten columns.
std::string aligned_decimal(double number, int decimals);

// "cuda:0", "sim:0 (simulated)"
std::string describe(DeviceId device);

std::string to_string(PlanSummary::CopyKind kind);

// Whether any part of the plan is on a simulated device.
bool is_simulated(const PlanSummary& plan);

// Indented lines with their columns aligned. Every cell is made printable.
std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace tandem
