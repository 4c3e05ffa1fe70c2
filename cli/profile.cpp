#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/inputs.h"
#include "cli/progress.h"
#include "formats/costs_file.h"
#include "formats/files/file_transaction.h"
#include "report/format.h"
#include "runtime/compile/loader.h"
#include "runtime/measure/measure_costs.h"

namespace tandem {
namespace {

constexpr Repeats usual_profile_repeats{.least = 10, .most = 200, .patience_ms = 3000};

std::string describe_link(const LinkCosts& link) {
  return concat(fixed_decimal(link.latency_us, 1), " us, ", fixed_decimal(link.gb_per_s, 2), " GB/s");
}

std::string costs_table(const Costs& costs) {
  std::vector<std::vector<std::string>> rows{{"device", "basis", "kernels", "GFLOP/s", "GB/s", "upload", "download"}};
  for (const DeviceCosts& device : costs) {
    const bool has_link = !device.device.is_host();
    rows.push_back({to_string(device.device), to_string(device.basis), concat(device.kernels.all().size()),
                    fixed_decimal(device.gflop_per_s, 1), fixed_decimal(device.gb_per_s, 1),
                    has_link ? describe_link(device.upload) : "-", has_link ? describe_link(device.download) : "-"});
  }
  return format_table(rows);
}

}  // namespace

Status profile_command(const Request& request) {
  Request renewing = request;
  renewing.options.costs.clear();  // It may write the cost file that it reads, to keep an absent device's figures.
  check_destinations(renewing);
  Graph graph = load_model(request.model, request.options, Purpose::run);
  RunInputs inputs(graph, request, MissingInputs::make_random);
  const MeasuredCosts measured = [&] {
    ProgressBar bar;
    return measure_costs(graph, request.options, inputs.tensors(), request.repeats(usual_profile_repeats),
                         std::ref(bar));
  }();
  note_all(measured.notes);
  write_file(request.output, costs_text(measured.costs));
  print(concat("Costs, written to ", printable(request.output), '\n', costs_table(measured.costs)));
  return Status::done;
}

}  // namespace tandem
