// Makes up names for nodes and values that clash with none in the file.
#pragma once

#include <string>
#include <unordered_map>

namespace tandem {

class UniqueNames {
 public:
  // False if the name was taken already.
  bool take(const std::string& name) { return last_suffix_.try_emplace(name, 1).second; }

  // Takes the first of NAME, NAME_2, NAME_3... that is free.
  std::string take_like(const std::string& name) {
    std::string candidate = name;
    while (!take(candidate)) candidate = name + '_' + std::to_string(++last_suffix_[name]);
    return candidate;
  }

 private:
  std::unordered_map<std::string, int> last_suffix_;
};

}  // namespace tandem
