#pragma once

#include <tandem/options.h>

#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

// Tandem's loaders, as functions of bytes, for the seeded tests and for libFuzzer.
namespace tandem::fuzz {

using Random = std::mt19937;

struct Parser {
  std::string name;

  // Reads the bytes and plans with them, as `tandem plan` does. Loads no code.
  std::function<void(std::string_view bytes, const Options&)> plan;

  // Valid inputs.
  std::function<std::vector<std::string>()> seeds;

  // A change that respects the format's structure, or nothing if the bytes have none. Unset for a binary format.
  std::function<std::optional<std::string>(std::string_view bytes, Random&)> mutate = {};
};

const std::vector<Parser>& parsers();
const Parser& parser_named(std::string_view name);

// Each leads through other passes. The first is the default.
const std::vector<Options>& option_sets();

// The message of the Error that refuses the bytes, or nothing if they give a plan. Whatever it throws is a fault.
std::optional<std::string> refusal_of(const Parser& parser, std::string_view bytes, const Options& options);

}  // namespace tandem::fuzz
