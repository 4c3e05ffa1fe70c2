// Names a device, such as cuda:1.
#pragma once

#include <tandem/export.h>

#include <compare>
#include <string>
#include <string_view>

namespace tandem {

// The values are DLPack's device codes.
enum class DeviceType { cpu = 1, cuda = 2, sim = 12 };

struct TANDEM_API DeviceId {
  DeviceType type = DeviceType::cpu;
  int index = 0;

  // Reads "cpu", "cuda:1", "GPU", "sim:0" or a DLPack code, in any letter case. The CPU's only index is 0.
  static DeviceId parse(std::string_view name);

  bool is_host() const { return type == DeviceType::cpu; }
  friend auto operator<=>(const DeviceId&, const DeviceId&) = default;
};

inline constexpr DeviceId host_device{};

TANDEM_API std::string to_string(DeviceType type);  // "cuda"
TANDEM_API std::string to_string(DeviceId device);  // "cuda:0"

}  // namespace tandem
