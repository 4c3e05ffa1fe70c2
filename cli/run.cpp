#include <array>
#include <cstdio>
#include <filesystem>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/elements.h"
#include "cli/inputs.h"
#include "formats/npy.h"
#include "report/format.h"
#include "runtime/compile/loader.h"
#include "runtime/state/run.h"
#include "runtime/state/state_store.h"

namespace tandem {
namespace {

void make_folder(const std::string& path) {
  std::error_code failure;
  std::filesystem::create_directories(path, failure);
  if (!failure) return;
  throw Error({.code = ErrorCode::io,
               .where = printable(path),
               .cause = "cannot create the folder: " + failure.message(),
               .mend = "give --output-dir a folder that you may write to"});
}

std::string first_elements(const Tensor& tensor) {
  constexpr std::int64_t most_shown = 6;
  const Tensor head({tensor.dtype(), {std::min(tensor.count(), most_shown)}}, tensor.data());
  std::vector<std::string> words;
  for (const double value : to_doubles(head))
    words.push_back(significant_decimal(value, is_floating(tensor.dtype()) ? 6 : 15));
  if (tensor.count() > most_shown) words.emplace_back("...");
  return concat('[', join(words), ']');
}

}  // namespace

Status run_command(const Request& request) {
  Graph loaded = load_model(request.model, request.options, Purpose::run);
  RunInputs given(loaded, request, MissingInputs::refuse);
  const auto program = std::make_shared<const Program>(std::move(loaded), given.load_options(), request.model);
  const Graph& graph = program->compiler().graph();
  const Placement& placement = program->compiler().placement();
  note_all(placement.notes);
  const std::vector<Tensor>& inputs = given.tensors();
  if (!request.output.empty()) make_folder(request.output);

  std::vector<Tensor> outputs(program->output_names().size());
  std::optional<State> state;
  if (graph.state) state = StateStore::wrap(std::make_unique<StateStore>(program));
  Executor executor(program);
  run_model(executor, inputs, outputs, {.state = state ? &*state : nullptr});
  note_all(program->fallbacks());

  FileTransaction files;
  std::vector<std::vector<std::string>> rows;
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Tensor& output = outputs[index];
    rows.push_back({graph.values[graph.outputs[index]].name, to_string(output.type()), first_elements(output)});
    if (request.output.empty()) continue;
    const std::string path = std::filesystem::path(request.output) / concat("output_", index, ".npy");
    write_npy(files, path, output);
    rows.back().push_back(path);
  }
  files.commit();
  print(concat("Ran on ", describe(placement.devices), '\n', format_table(rows)));
  return Status::done;
}

}  // namespace tandem
