#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <new>

#include "base/bad_argument.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "formats/option_text.h"

namespace tandem {
namespace {

// Each use of the option takes exactly one word, which goes to `take`. So it can be repeated, and MODEL may follow it.
CLI::Option* add_option(CLI::App& command, const std::string& name, const std::string& form, const std::string& help,
                        const std::function<void(const std::string&)>& take) {
  const auto take_all = [name, take](const CLI::results_t& words) {
    for (const std::string& word : words) located([&] { return name; }, [&] { take(word); });
    return true;
  };
  return command.add_option(name, CLI::callback_t(take_all), help)->type_name(form)->take_all();
}

template <class Number, class Field>
void add_number(CLI::App& command, const std::string& name, const std::string& help, Field& field, Number least,
                Number most) {
  add_option(command, name, "N", help, [&field, least, most](auto& word) { field = number_within(word, least, most); });
}

void add_model(CLI::App& command, Request& request) {
  Options& options = request.options;
  command.add_option("MODEL", request.model, "A Tandem graph, an ONNX file, or a TVM graph, .so or .tar")
      ->required()
      ->type_name("");
  for (const OptionHelp& option : list_options()) {
    const auto set = [&options, name = option.name](const std::string& word) { set_option(options, name, word); };
    if (option.name == "cuda-graphs") {
      command.add_flag_callback("--no-cuda-graphs", [set] { set("false"); }, "Launch GPU kernels one by one");
    } else if (option.form.empty()) {
      command.add_flag_callback("--" + option.name, [set] { set("true"); }, option.text);
    } else {
      add_option(command, "--" + option.name, option.form, option.text, set);
    }
  }
}

void add_inputs(CLI::App& command, Request& request) {
  add_option(command, "--input", "NAME=FILE", "A .npy or .pb file for an input; FILE alone if there is only one",
             [&](auto& word) { request.inputs.push_back(word); });
}

using Command = Status (*)(const Request&);

// Parsing fills in `request` and `chosen`.
void add_commands(CLI::App& app, Request& request, Command& chosen) {
  const auto add = [&](const std::string& name, Command command, const std::string& help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
  };
  CLI::App& run = add("run", run_command, "Run a model on input files");
  add_inputs(run, request);
  run.add_option("--output-dir", request.output, "Write the outputs to DIR/output_K.npy")->type_name("DIR");

  CLI::App& plan = add("plan", plan_command, "Show devices with reasons, copies and memory; needs no GPU");
  add_inputs(plan, request);
  plan.add_flag("--all-nodes", request.all_nodes, "List every node and kernel, also of a large model");
  plan.add_flag("--json", request.json, "Print JSON");
  plan.add_option("--html", request.html, "Draw the plan on one self-contained page")->type_name("FILE");
  plan.add_option("--dot", request.dot, "Write the placed graph for Graphviz")->type_name("FILE");

  CLI::App& compile = add("compile", compile_command, "Save a folded graph with its devices and copies written out");
  add_inputs(compile, request);
  compile.add_option("-o,--output", request.output, "The graph to write; its weights go beside it")
      ->required()
      ->type_name("OUT.json");
  compile.add_flag("--pack", request.pack, "Also store the weights as packed for this processor, to load faster");

  CLI::App& check = add("check", check_command, "Name the first node that differs from an unfused run on the CPU");
  add_inputs(check, request);

  constexpr int most_runs = 10'000'000;
  CLI::App& bench = add("bench", bench_command, "Time a model, on seeded random inputs unless given some");
  add_inputs(bench, request);
  bench.add_flag("--json", request.json, "Print JSON");
  bench.add_flag("--sweep", request.sweep, "Compare single devices, cut points, auto and falling budgets");
  bench.add_option("--html", request.html, "Draw the plan and the times on one self-contained page")->type_name("FILE");
  bench.add_option("--trace", request.output, "Write the profile for Perfetto")->type_name("FILE");
  add_number(bench, "--runs", "Timed runs (100; in a sweep, what fits in half a second)", request.runs, 1, most_runs);
  add_number(bench, "--warmup", concat("Untimed runs first (", request.warmup, "; one is always made)"), request.warmup,
             0, most_runs);
  constexpr int most_callers = 1024;
  add_number(bench, "--callers", "Also time a pool under this many callers at once", request.callers, 1, most_callers);
  add_number(bench, "--sessions", "The Sessions of that pool (what a pool takes by default)", request.sessions, 1,
             most_callers);

  CLI::App& profile = add("profile", profile_command, "Time each kernel on each device, and each link, for --costs");
  add_inputs(profile, request);
  profile.add_option("-o,--output", request.output, "The cost file to write")->required()->type_name("COSTS.json");
  add_number(profile, "--runs", "Timed runs on each device (what fits in three seconds)", request.runs, 1, most_runs);

  for (CLI::App* command : {&run, &plan, &compile, &check, &bench, &profile}) add_model(*command, request);
  add("devices", devices_command, "List the devices, and why a missing one is missing");
}

void require_command(CLI::App& app, const std::string& word) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (word.starts_with('-') || std::ranges::find(names, word) != names.end()) return;
  throw bad_argument(word.empty() ? "no command was given" : quote(word) + " is not a command", suggest(word, names));
}

Status dispatch(int argc, char** argv) {
  Request request;
  Command chosen = nullptr;
  CLI::App app("Tandem runs one model graph across a CPU and GPUs.", "tandem");
  app.set_version_flag("--version", "tandem " TANDEM_VERSION);
  app.require_subcommand(1);
  add_commands(app, request, chosen);
  try {
    require_command(app, argc > 1 ? argv[1] : "");
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    print(concat(version.what(), '\n'));
    return Status::done;
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return Status::done;
  } catch (const CLI::ParseError& error) {
    const auto named = app.get_subcommands();
    complain(
        concat(error.what(), "\n  to mend: see tandem ", named.empty() ? "" : named[0]->get_name() + ' ', "--help"));
    return Status::wrong_usage;
  } catch (const Error& error) {
    complain(error.what());
    return Status::wrong_usage;
  }
  const bool tries_devices = request.options.place_auto || request.sweep || chosen == profile_command;
  if (!request.options.devices.empty() && !tries_devices) note("--devices moves no node without --place auto");
  if (request.sessions > 0 && request.callers == 0) note("--sessions does nothing without --callers");
  return chosen(request);
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then fails a write, which is cleaned up and reported.
  try {
    return static_cast<int>(tandem::dispatch(argc, argv));
  } catch (const std::bad_alloc&) {
    std::fputs("tandem: out of memory\n  to mend: use smaller shapes, or free some memory\n", stderr);
  } catch (const std::exception& error) {
    tandem::complain(error.what());
  }
  return static_cast<int>(tandem::Status::failed);
}
