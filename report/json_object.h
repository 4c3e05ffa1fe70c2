// A helper that keeps the building of large JSON reports linear.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>

namespace tandem {

// An empty object with room for `keys`. One that outgrows its room copies all its values, however large.
inline nlohmann::ordered_json roomy_object(std::size_t keys) {
  nlohmann::ordered_json::object_t object;
  object.reserve(keys);
  return object;
}

}  // namespace tandem
