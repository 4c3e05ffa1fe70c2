// The weights that `tandem compile --pack` saves as they are packed for this processor.
#pragma once

#include <atomic>
#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "formats/pack_file.h"
#include "planner/plan.h"

namespace tandem {

inline bool is_packed_for_host(const Weight& weight) { return weight.device.is_host() && weight.packing.fill; }

// The pack beside a model, if it has one. A weight is found by its form and the content of its sources, so whatever
// has become of the model since, a pack gives the bytes that packing would, or nothing.
// It maps the file, and so must not outlive the load. Safe to share between threads.
class SavedPack {
 public:
  explicit SavedPack(const std::string& model_path);

  // Fills `packed`, or is false and leaves it undefined.
  bool read(const Weight& weight, std::byte* packed);

  // For the user, if there is a pack and it did not serve every read so far.
  std::optional<std::string> note() const;

 private:
  std::string path_;
  std::optional<PackFile> file_;
  std::optional<std::string> fault_;  // Why a file that exists was not opened.
  std::atomic<int> reads_ = 0;
  std::atomic<int> misses_ = 0;
};

// Packs those that the host packs, and writes them beside the model, each form once. False if there are none,
// and so no file.
bool save_pack(const std::string& model_path, std::span<const Weight> weights);

}  // namespace tandem
