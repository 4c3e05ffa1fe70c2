#include "report/timing.h"

#include "base/text.h"
#include "report/format.h"

namespace tandem {
namespace {

std::string describe_ms(double ms) { return aligned_decimal(ms, 4) + " ms"; }

}  // namespace

double median(std::vector<double> numbers) {
  std::ranges::sort(numbers);
  return (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
}

double Timing::p99_ms() const { return run_ms[(run_ms.size() * 99 + 99) / 100 - 1]; }

std::string to_text(const Timing& timing) {
  return concat(to_text(timing.profile), '\n',
                timing.simulated ? "Times with a simulated accelerator, which are not a GPU's" : "Times as measured",
                " (runs: ", timing.run_ms.size(), ", threads: ", timing.threads, ")\n",
                format_table({{"median", describe_ms(timing.median_ms())},
                              {"min", describe_ms(timing.run_ms.front())},
                              {"p99", describe_ms(timing.p99_ms())},
                              {"load", describe_ms(timing.load_ms)},
                              {"first run", describe_ms(timing.first_run_ms)},
                              {"peak memory", describe_bytes(timing.peak_resident_bytes)}}),
                timing.token_rates ? concat("Speed: ", describe(*timing.token_rates)) : "");
}

}  // namespace tandem
