#pragma once

#include <tandem/device_id.h>

#include <string>
#include <string_view>
#include <vector>

namespace tandem {

// Writes a result to stdout, and throws if that fails.
void print(std::string_view text);

// These write to stderr.
void note(std::string_view line);
void note_all(const std::vector<std::string>& lines);
void warn_all(const std::vector<std::string>& lines);
void complain(std::string_view message);

// "cpu:0, sim:0 (simulated)"
std::string describe(const std::vector<DeviceId>& devices);

}  // namespace tandem
