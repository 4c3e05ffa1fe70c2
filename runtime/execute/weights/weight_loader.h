// Packs a plan's weights on all threads, and brings them to their devices.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/execute/counted_device.h"
#include "runtime/execute/weights/saved_pack.h"
#include "runtime/execute/weights/weight_store.h"

namespace tandem {

struct WeightLoader {
  WeightStore& store;
  const std::map<DeviceId, std::shared_ptr<CountedDevice>>& devices;
  const std::string& source;  // The model's name, for messages.
  int threads = 1;
  SavedPack* saved = nullptr;  // Where the host's weights are looked for first.

  // One Memory for each. Those that the store has are not made again.
  std::vector<Memory> load(std::span<const Weight> weights) const;
};

}  // namespace tandem
