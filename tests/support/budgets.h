#pragma once

#include "tests/support/harness.h"
#include "tests/support/random_case.h"

namespace tandem::test {

// Makes Programs whose devices note every allocation, beneath the allocator that enforces the budgets.
class Meter {
 public:
  Meter();

  std::shared_ptr<const Program> load(const Graph& graph, const Options& options) const;

  std::size_t peak(DeviceId device) const;
  std::size_t now(DeviceId device) const;
  std::size_t allocations() const;

  struct Record;

 private:
  std::shared_ptr<Record> record_;
};

Options with_budget(Options options, DeviceId device, std::size_t bytes);

// The number in the mend of the out_of_memory that `work` throws.
std::size_t budget_asked_for(const std::function<void()>& work);

PlanSummary::Device memory_on(DeviceId device, const PlanSummary& summary);

// Starts from budgets of 0 and takes what each refusal names. Checks the case under the result, and returns that.
DeviceBytes check_smallest_budgets(const RandomCase& given, const std::vector<DeviceId>& devices);

// Checks the case under budgets that fall from all it wants on `device` to the least that it accepts, and that one byte
// less is refused. Returns how many of those budgets made it stream.
int check_falling_budgets(const RandomCase& given, DeviceId device);

// Layers of self-attention and two dense products each, as in BERT. Its input "x" is [length, 64]; -1 leaves that free.
// With `shared`, all layers have the same weights.
GraphBuilder encoder(int layers, std::int64_t length, bool shared = false);

// Whether a run on random rows gives what the encoder gives unfused on the CPU. Asserts nothing.
bool solves_encoder(Executor& executor, const GraphBuilder& file, std::int64_t length);

// Runs an encoder with each MatMul on `device`, and a quarter of the weights' size as the budget there.
void check_encoder_in_a_quarter(DeviceId device, Options options);

}  // namespace tandem::test
