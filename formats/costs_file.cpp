#include "formats/costs_file.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "formats/files/file_kinds.h"
#include "formats/files/mapped_file.h"
#include "formats/json.h"

namespace tandem {
namespace {

constexpr std::string_view costs_format = "tandem-costs";
constexpr int costs_version = 1;

// Between these, no prediction overflows.
constexpr double least_rate = 1e-9;
constexpr double most_figure = 1e18;

double read_figure(const Json& value, double least = 0) {
  const double figure = value.real();
  if (figure >= least && figure <= most_figure) return figure;
  throw value.error(concat("it is ", figure), concat("make it a number from ", least, " to ", most_figure));
}

void override_figure(const Json& object, std::string_view key, double& figure, double least = 0) {
  if (const Json* value = object.find(key)) figure = read_figure(*value, least);
}

void override_link(const Json* object, LinkCosts& link) {
  if (object == nullptr) return;
  object->allow_keys({"latency_us", "gb_per_s"});
  override_figure(*object, "latency_us", link.latency_us);
  override_figure(*object, "gb_per_s", link.gb_per_s, least_rate);
}

Basis read_basis(const Json& value) {
  std::vector<std::string> names;
  for (const Basis basis : {Basis::estimated, Basis::measured, Basis::simulated}) {
    if (lower_case(value.text()) == names.emplace_back(to_string(basis))) return basis;
  }
  throw value.error(quote(value.text()) + " is not a basis", suggest(value.text(), names));
}

std::vector<KernelTime> read_kernel_times(const Json& list) {
  std::vector<KernelTime> kernels;
  std::set<Work> seen;
  for (const Json& item : list.items()) {
    item.allow_keys({"node", "ops", "output", "operations", "bytes", "slowdown", "ms"});
    const Json* node = item.find("node");
    const Json* slowdown = item.find("slowdown");
    const Work work{item.at("ops").text(), item.at("output").text(), read_figure(item.at("operations")),
                    read_figure(item.at("bytes")), slowdown != nullptr ? read_figure(*slowdown) : 1};
    if (!seen.insert(work).second) throw item.error("an earlier kernel does the same work", "keep one of the two");
    kernels.push_back({work, read_figure(item.at("ms")), node != nullptr ? node->text() : "", slowdown != nullptr});
  }
  return kernels;
}

// The members of an object whose keys are devices.
std::map<DeviceId, const Json*> by_device(const Json& object) {
  std::map<DeviceId, const Json*> members;
  for (const Json& member : object.members()) {
    if (member.key() == "comment") continue;
    const DeviceId id = member.blame([&] { return DeviceId::parse(member.key()); });
    if (!members.emplace(id, &member).second) throw member.error(concat(id, " is given twice"), "keep one of the two");
  }
  return members;
}

void override_links(const Json& object, DeviceCosts& costs) {
  override_figure(object, "issue_us", costs.issue_us);
  override_figure(object, "wake_us", costs.wake_us);
  override_link(object.find("upload"), costs.upload);
  override_link(object.find("download"), costs.download);
  const Json* peers = object.find("from_peers");
  if (peers == nullptr) return;
  for (const auto& [peer, link] : by_device(*peers)) {
    if (peer.is_host() || peer == costs.device) {
      throw link->error(concat(peer, " is not a peer of ", costs.device),
                        "name another accelerator; the link from the CPU is \"upload\"");
    }
    override_link(link, costs.from_peers[peer] = costs.upload);
  }
}

void refuse_links(const Json& object) {
  for (const std::string_view key : {"issue_us", "wake_us", "upload", "download", "from_peers"}) {
    if (const Json* value = object.find(key)) {
      throw value->error("the CPU has no queues or links of its own", "move this to the accelerator");
    }
  }
}

DeviceCosts read_device_costs(const Json& object, DeviceCosts costs) {
  object.allow_keys({"basis", "description", "speed", "gflop_per_s", "gb_per_s", "launch_us", "issue_us", "wake_us",
                     "upload", "download", "from_peers", "kernels"});
  if (const Json* basis = object.find("basis")) costs.basis = read_basis(*basis);
  const Json* description = object.find("description");
  costs.description = description != nullptr ? description->text() : "from the cost file";
  override_figure(object, "speed", costs.speed, least_rate);
  override_figure(object, "gflop_per_s", costs.gflop_per_s, least_rate);
  override_figure(object, "gb_per_s", costs.gb_per_s, least_rate);
  override_figure(object, "launch_us", costs.launch_us);
  if (costs.device.is_host()) {
    refuse_links(object);
  } else {
    override_links(object, costs);
  }
  if (const Json* kernels = object.find("kernels")) costs.kernels = read_kernel_times(*kernels);
  return costs;
}

// No timing is good to more than four digits.
std::string rounded_figure(double figure) { return significant_decimal(figure, 4); }

std::string link_text(const LinkCosts& link) {
  return concat("{\"latency_us\": ", rounded_figure(link.latency_us), ", \"gb_per_s\": ", rounded_figure(link.gb_per_s),
                '}');
}

std::string kernel_time_text(const KernelTime& kernel) {
  const Work& work = kernel.work;
  return concat("{\"ms\": ", rounded_figure(kernel.ms), ", \"node\": ", json_string(kernel.node),
                ", \"ops\": ", json_string(work.ops), ", \"output\": ", json_string(work.output),
                ", \"operations\": ", std::llround(work.operations), ", \"bytes\": ", std::llround(work.bytes),
                kernel.knows_slowdown ? concat(", \"slowdown\": ", rounded_figure(work.slowdown)) : "", '}');
}

std::string device_costs_text(const DeviceCosts& costs) {
  std::vector<std::string> members;
  const auto add = [&](std::string_view key, const std::string& value) {
    members.push_back(concat("      ", json_string(key), ": ", value));
  };
  add("basis", json_string(to_string(costs.basis)));
  add("description", json_string(costs.description));
  add("speed", concat(costs.speed));
  add("gflop_per_s", rounded_figure(costs.gflop_per_s));
  add("gb_per_s", rounded_figure(costs.gb_per_s));
  add("launch_us", rounded_figure(costs.launch_us));
  if (!costs.device.is_host()) {
    add("issue_us", rounded_figure(costs.issue_us));
    add("wake_us", rounded_figure(costs.wake_us));
    add("upload", link_text(costs.upload));
    add("download", link_text(costs.download));
  }
  std::vector<std::string> peers;
  for (const auto& [peer, link] : costs.from_peers) peers.push_back(concat('"', peer, "\": ", link_text(link)));
  if (!peers.empty()) add("from_peers", concat('{', join(peers), '}'));
  std::vector<std::string> kernels;
  for (const KernelTime& kernel : costs.kernels.all()) kernels.push_back("        " + kernel_time_text(kernel));
  if (!kernels.empty()) add("kernels", concat("[\n", join(kernels, ",\n"), "\n      ]"));
  return concat("    \"", costs.device, "\": {\n", join(members, ",\n"), "\n    }");
}

}  // namespace

Costs load_costs(const std::string& path, const std::function<DeviceCosts(DeviceId)>& estimate) {
  return located([&] { return printable(path); },
                 [&] {
                   const MappedFile file(path);
                   refuse_other_content(file.bytes(), "a cost file");
                   const std::unique_ptr<const Json> document = Json::parse(file.bytes());
                   require_format(*document, costs_format, costs_version, "a cost file", "tandem profile");
                   document->allow_keys({"format", "version", "devices"});
                   Costs costs;
                   for (const auto& [id, object] : by_device(document->at("devices"))) {
                     costs.push_back(read_device_costs(*object, estimate(id)));
                   }
                   return costs;
                 });
}

std::string costs_text(const Costs& costs) {
  std::vector<std::string> devices;
  for (const DeviceCosts& device : costs) devices.push_back(device_costs_text(device));
  return concat("{\n  \"format\": ", json_string(costs_format), ",\n  \"version\": ", costs_version,
                ",\n  \"comment\": \"To try a faster device, raise its speed. To try dearer copies, edit its upload "
                "and download.\"",
                ",\n  \"devices\": {\n", join(devices, ",\n"), "\n  }\n}\n");
}

}  // namespace tandem
