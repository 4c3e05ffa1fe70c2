#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <optional>

#include "base/text.h"
#include "tests/support/harness.h"

// Calls the real program, and writes the files that several tests give it.
namespace tandem::test {

using Catch::Matchers::ContainsSubstring;
using Words = std::vector<std::string>;

struct Conditions {
  std::string stdout_path = {};
  bool capped = false;                         // To 1 GiB of memory and a minute of processor time.
  std::optional<std::size_t> file_bytes = {};  // As on a disk that is nearly full.
};

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

// Fails the test if a signal ends the program.
Outcome call(Words words, const Conditions& conditions = {});

// The standard output of a call that must succeed.
std::string result_of(const Words& words);

// The standard error of a call that must end with `status`, no result and a mend.
std::string complaint_of(int status, const Words& words, const Conditions& conditions = {});

// `body` is the members of a graph after its opset.
std::string write_model(const Scratch& scratch, const std::string& body);
std::string write_gather(const Scratch& scratch);
std::string write_softmax(const Scratch& scratch);

// Costs, beside a CPU that is very slow at arithmetic.
std::string write_fast_accelerator(const Scratch& scratch, const std::string& device);

std::string write_tensor(const Scratch& scratch, const std::string& name, const Tensor& tensor);

}  // namespace tandem::test
