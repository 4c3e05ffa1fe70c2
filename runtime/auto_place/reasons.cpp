#include "runtime/auto_place/reasons.h"

#include <algorithm>

#include "base/text.h"
#include "planner/placement/search/incremental_cost.h"
#include "report/format.h"

namespace tandem::placing {
namespace {

class Explainer {
 public:
  Explainer(const Subject& subject, const Survey& survey, const Units& units, const search::Seating& seating)
      : graph_(subject.sorted), survey_(survey), units_(units), tally_(units.problem, seating) {}

  Choices run(DeviceId fallback) {
    const Dependencies producers = graph_.dependencies();
    Choices choices(survey_.nodes.size());
    std::vector<DeviceId> devices;
    for (int index = 0; index < std::ssize(survey_.nodes); ++index) {
      const Survey::Node& node = survey_.nodes[index];
      NodePlacement placed{node.home};
      if (node.active) {
        const search::Seat seat = tally_.seating()[units_.of_node[index]];
        placed = {survey_.devices[seat.device], node.open ? "auto: " + reason_for(index) : "", false, false,
                  seat.streams};
      } else if (node.open && node.late) {
        placed = {fallback, "auto: the fallback device, as only a run can tell its sizes"};
      } else if (node.open) {
        placed = {host_device, "auto: it has no work, and stays with its input"};
        for (const int producer : producers[index]) placed.device = std::max(placed.device, devices[producer]);
      }
      devices.push_back(placed.device);
      if (node.open || placed.streams) choices[index] = std::move(placed);
    }
    return choices;
  }

 private:
  std::string reason_for(int node) {
    const int unit = units_.of_node[node];
    if (units_.heads[unit] != node)
      return concat("goes with ", quote(graph_.nodes[units_.heads[unit]].name), " to fuse");
    const std::vector<search::Work>& work = units_.problem.nodes[unit];
    const int here = tally_.seating()[unit].device;
    int rival = here == search::host ? 1 : search::host;
    for (int device = 0; device < std::ssize(work); ++device) {
      if (device != here && work[device].ms < work[rival].ms) rival = device;
    }
    const std::string& refusal = survey_.nodes[node].refusal;
    if (work[rival].ms == search::barred) return refusal.empty() ? "the only device that it may use" : refusal;
    if (work[here].ms == 0 && work[rival].ms == 0) return "a view, placed for the cheapest copies";
    const std::string times = concat("predicted ", describe_time(work[here].ms), " here, ",
                                     describe_time(work[rival].ms), " on ", survey_.devices[rival]);
    return work[here].ms < work[rival].ms ? times : concat(times, ", ", obstacle(unit, rival));
  }

  // Why the unit alone does not move to a device that is as fast.
  std::string obstacle(int unit, int device) {
    const search::Seat seat = tally_.seating()[unit];
    const std::size_t excess = tally_.excess_bytes(device);
    const double before = tally_.serial_ms();
    tally_.move(unit, {device});
    const bool overflows = tally_.excess_bytes(device) > excess;
    const double loss = tally_.serial_ms() - before;
    tally_.move(unit, seat);
    const std::vector<search::Work>& work = units_.problem.nodes[unit];
    if (overflows) return "whose budget has no room for it";
    if (loss > 1e-9)
      return concat("but copies would add ", describe_time(loss + work[seat.device].ms - work[device].ms));
    return tally_.busy_ms(device) > 0 ? "which has other work meanwhile" : "but the whole run would gain nothing";
  }

  const Graph& graph_;
  const Survey& survey_;
  const Units& units_;
  search::Tally tally_;
};

}  // namespace

Choices explain_seating(const Subject& subject, const Survey& survey, const Units& units,
                        const search::Seating& seating, DeviceId fallback) {
  return Explainer(subject, survey, units, seating).run(fallback);
}

}  // namespace tandem::placing
