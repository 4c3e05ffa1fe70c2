// Writes a plan as one self-contained HTML page.
#pragma once

#include <tandem/plan_summary.h>

#include <string>
#include <vector>

#include "planner/predict.h"
#include "report/drawing.h"
#include "report/sweep.h"
#include "report/timing.h"

namespace tandem {

// What a page shows. All of it is about one plan.
struct PageFacts {
  std::string model;
  const std::vector<Box>& boxes;
  const PlanSummary& summary;
  const Plan& plan;
  const Prediction& prediction;
  std::vector<std::string> warnings = {};
  std::vector<std::string> notes = {};
  const Timing* timing = nullptr;
  const Sweep* sweep = nullptr;
};

// One self-contained page: the files of report/page/, with the facts as JSON in the element "data".
std::string to_html(const PageFacts& facts);

}  // namespace tandem
