#include <tandem/model.h>

#include "cli/commands.h"
#include "cli/console.h"
#include "report/format.h"

namespace tandem {

Status devices_command(const Request& /*request*/) {
  std::vector<std::vector<std::string>> rows;
  for (const DeviceStatus& status : list_devices()) {
    rows.push_back({describe(status.device), status.available ? "available" : "missing", status.description});
  }
  print("Devices\n" + format_table(rows));
  return Status::done;
}

}  // namespace tandem
