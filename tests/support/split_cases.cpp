#include "tests/support/split_cases.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "tests/support/harness.h"

namespace tandem::test {

std::vector<std::string> SplitCase::names() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(data_folder() + "/splits")) {
    if (entry.is_directory()) names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

SplitCase::SplitCase(const std::string& name)
    : folder(data_folder() + "/splits/" + name), graph(folder + "/graph.json") {
  const auto expected = nlohmann::json::parse(read_text(folder + "/expected.json"));
  expected.at("devices").get_to(devices);
  expected.at("internal_copies").get_to(internal_copies);
  const auto file = nlohmann::json::parse(read_text(graph));
  for (const auto& input : file.at("inputs")) {
    const auto input_name = input.at("name").get<std::string>();
    input_files[input_name] = concat(folder, "/input_", input_name, ".npy");
  }
}

std::map<std::string, Tensor> SplitCase::inputs() const {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, path] : input_files) tensors[name] = load_tensor(path);
  return tensors;
}

void SplitCase::check_plan(const PlanSummary& plan, DeviceType accelerator) const {
  INFO(to_text(plan));
  std::map<std::string, std::string> actual;
  for (const auto& node : plan.nodes) actual[node.name] = to_string(node.device);
  for (const auto& [node, name] : devices) {
    DeviceId device = DeviceId::parse(name);
    if (!device.is_host()) device.type = accelerator;
    CAPTURE(node);
    CHECK(actual[node] == to_string(device));
  }
  CHECK(std::ranges::count(plan.copies, PlanSummary::CopyKind::internal, &PlanSummary::Copy::kind) == internal_copies);
}

void SplitCase::check_outputs(const std::vector<Tensor>& outputs) const {
  const auto path = [&](std::size_t index) { return concat(folder, "/output_", index, ".npy"); };
  REQUIRE_FALSE(std::filesystem::exists(path(outputs.size())));
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor expected = load_tensor(path(index));
    REQUIRE(outputs[index].type() == expected.type());
    const std::vector<float> got = floats_of(outputs[index]);
    const std::vector<float> wanted = floats_of(expected);
    int wrong = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      wrong += std::abs(got[i] - wanted[i]) <= 1e-4 + 1e-4 * std::abs(wanted[i]) ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
}

}  // namespace tandem::test
