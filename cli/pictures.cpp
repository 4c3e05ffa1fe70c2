#include "cli/pictures.h"

#include <filesystem>

#include "formats/file_transaction.h"
#include "graph/text.h"
#include "report/dot.h"
#include "report/page.h"
#include "runtime/cost_model.h"
#include "runtime/explain.h"

namespace tandem {
namespace {

void require_own_file(const std::string& option, const std::string& path, const std::vector<std::string>& others) {
  const auto resolved = [](const std::string& name) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(name, ignored), ignored);
  };
  for (const std::string& other : others) {
    if (resolved(path).empty() || resolved(path) != resolved(other)) continue;
    throw Error({.code = ErrorCode::invalid_argument,
                 .where = printable(path),
                 .cause = "the picture would replace another file that this command uses",
                 .mend = concat("give ", option, " another name")});
  }
}

}  // namespace

void write_pictures(const Request& request, const Compiler& compiler, const Shapes& shapes, const Findings& findings) {
  if (request.html.empty() && request.dot.empty()) return;
  const Options& options = request.options;
  std::vector<std::string> used{request.model, options.params, options.lib, options.costs, request.output};
  require_own_file("--html", request.html, used);
  used.push_back(request.html);
  require_own_file("--dot", request.dot, used);

  const PlanSummary summary = explain(compiler, shapes);
  const Plan plan = compiler.plan_from_host(shapes);
  const std::vector<Box> boxes = draw(compiler.graph(), compiler.staging(), plan);

  FileTransaction files;
  if (!request.html.empty()) {
    const Prediction prediction = predict(plan, cost_model(compiler.options(), compiler.targets()));
    files.write(request.html, {to_html({.model = std::filesystem::path(request.model).filename(),
                                        .boxes = boxes,
                                        .summary = summary,
                                        .plan = plan,
                                        .prediction = prediction,
                                        .warnings = findings.warnings,
                                        .notes = compiler.placement().notes,
                                        .timing = findings.timing,
                                        .sweep = findings.sweep})});
  }
  if (!request.dot.empty()) files.write(request.dot, {to_dot(boxes, summary, plan)});
  files.commit();
}

}  // namespace tandem
