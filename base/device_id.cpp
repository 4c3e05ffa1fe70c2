#include <tandem/device_id.h>

#include <charconv>

#include "base/text.h"

namespace tandem {
namespace {

Error bad_device(std::string_view name, std::string_view why, std::string mend) {
  return Error({.code = ErrorCode::invalid_argument, .cause = concat(quote(name), why), .mend = std::move(mend)});
}

DeviceType parse_type(std::string_view name) {
  const std::string lower = lower_case(name);
  if (lower == "gpu") return DeviceType::cuda;
  for (const DeviceType type : {DeviceType::cpu, DeviceType::cuda, DeviceType::sim}) {
    if (lower == to_string(type) || lower == std::to_string(static_cast<int>(type))) return type;
  }
  throw bad_device(name, " is not a kind of device", "use cpu, cuda (or gpu) or sim, or the DLPack code 1, 2 or 12");
}

}  // namespace

DeviceId DeviceId::parse(std::string_view name) {
  const std::size_t colon = name.find(':');
  DeviceId device{.type = parse_type(name.substr(0, colon))};
  if (colon == std::string_view::npos) return device;

  const std::string_view digits = name.substr(colon + 1);
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), device.index);
  if (failure != std::errc{} || end != digits.data() + digits.size() || device.index < 0) {
    throw bad_device(name, " has no valid device index", concat("count from 0, as in ", device.type, ":0"));
  }
  if (device.is_host() && device.index != 0)
    throw bad_device(name, " does not exist", "all cores are one device, cpu:0");
  return device;
}

std::string to_string(DeviceType type) {
  switch (type) {
    case DeviceType::cpu:
      return "cpu";
    case DeviceType::cuda:
      return "cuda";
    case DeviceType::sim:
      return "sim";
  }
  return concat("device type ", static_cast<int>(type));
}

std::string to_string(DeviceId device) { return concat(device.type, ':', device.index); }

}  // namespace tandem
