#include "cli/destinations.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/text.h"
#include "formats/files/file_transaction.h"

namespace tandem {
namespace {

// Neither needs to exist.
bool is_same_file(const std::string& a, const std::string& b) {
  std::error_code ignored;
  const auto resolved = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  return std::filesystem::equivalent(a, b, ignored) || (!resolved(a).empty() && resolved(a) == resolved(b));
}

bool holds_binary_data(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::array<char, 1 << 16> start{};
  std::ifstream file(path, std::ios::binary);
  file.read(start.data(), start.size());
  return std::count(start.begin(), start.begin() + file.gcount(), '\0') > 0;
}

}  // namespace

void check_destinations(const Request& request, const std::string& output_option) {
  std::vector<std::pair<std::string, std::string>> taken{{request.model, "the model"},
                                                         {request.options.costs, "the cost file"}};
  const auto check = [&](const std::string& option, const std::string& path) {
    if (path.empty()) return;
    const auto refusal = [&](const std::string& victim) {
      return Error({.code = ErrorCode::invalid_argument,
                    .where = printable(path),
                    .cause = concat(option, " would replace ", victim),
                    .mend = concat("give ", option, " another name")});
    };
    for (const auto& [other, role] : taken) {
      if (is_same_file(path, other)) throw refusal(role);
    }
    if (holds_binary_data(path)) throw refusal("a file that is not text");
    FileTransaction().write(path, {});
    taken.emplace_back(path, "the result of " + option);
  };
  check(output_option, request.output);
  check("--html", request.html);
  check("--dot", request.dot);
}

}  // namespace tandem
