#pragma once

#include <tandem/tandem.h>

#include <map>
#include <string>
#include <vector>

namespace tandem::test {

// A folder of tests/data/splits.
struct SplitCase {
  std::string folder;
  std::string graph;
  std::map<std::string, std::string> input_files;
  std::map<std::string, std::string> devices;  // By node, with "cuda" for the accelerator.
  int internal_copies = 0;

  static std::vector<std::string> names();
  explicit SplitCase(const std::string& name);

  std::map<std::string, Tensor> inputs() const;
  void check_plan(const PlanSummary& plan, DeviceType accelerator) const;
  void check_outputs(const std::vector<Tensor>& outputs) const;
};

}  // namespace tandem::test
