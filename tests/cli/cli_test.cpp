#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "graph/text.h"
#include "tests/support/harness.h"
#include "tests/support/split_cases.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

Outcome call(Words words, const std::string& stdout_path = "") {
  const Scratch scratch;
  const std::string out = scratch.write("out", "");
  const std::string err = scratch.write("err", "");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, 1, (stdout_path.empty() ? out : stdout_path).c_str(), O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&files, 2, err.c_str(), O_WRONLY, 0);
  words.insert(words.begin(), TANDEM_PROGRAM);
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  pid_t child = 0;
  const int failure = posix_spawn(&child, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  REQUIRE(failure == 0);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  INFO(join(words, " "));
  REQUIRE(WIFEXITED(status));
  return {WEXITSTATUS(status), read_text(out), read_text(err)};
}

std::string result_of(const Words& words) {
  const Outcome outcome = call(words);
  INFO(join(words, " ") << '\n' << outcome.out << outcome.err);
  REQUIRE(outcome.status == 0);
  return outcome.out;
}

std::string complaint_of(int status, const Words& words) {
  const Outcome outcome = call(words);
  INFO(join(words, " ") << '\n' << outcome.err);
  CHECK(outcome.status == status);
  CHECK(outcome.out.empty());
  CHECK_THAT(outcome.err, ContainsSubstring("to mend: "));
  return outcome.err;
}

std::string write_model(const Scratch& scratch, const std::string& body) {
  return scratch.write("model.json", R"({"format": "tandem-graph", "version": 1, "opset": 21, )" + body + "}");
}

std::string write_gather(const Scratch& scratch) {
  return write_model(scratch, R"(
    "inputs": [{"name": "table", "dtype": "float32", "shape": [3]}, {"name": "at", "dtype": "int64", "shape": ["n"]}],
    "nodes": [{"name": "y", "op": "Gather", "inputs": ["table", "at"]}], "outputs": ["y"])");
}

std::string write_softmax(const Scratch& scratch) {
  return write_model(scratch, R"("inputs": [{"name": "x", "dtype": "float32", "shape": ["rows", 256]}],
    "nodes": [{"name": "y", "op": "Softmax", "inputs": ["x"]}], "outputs": ["y"])");
}

// Beside a CPU that is very slow at arithmetic.
std::string write_fast_accelerator(const Scratch& scratch, const std::string& device) {
  return scratch.write("costs.json", concat(R"({"format": "tandem-costs", "version": 1, "devices": {)",
                                            R"("cpu": {"gflop_per_s": 1e-4}, ")", device, R"(": {}}})"));
}

std::string write_tensor(const Scratch& scratch, const std::string& name, const Tensor& tensor) {
  save_tensor(scratch.path(name), tensor);
  return scratch.path(name);
}

}  // namespace

TEST_CASE("each split case is planned, run and checked, from its file and once compiled") {
  const SplitCase split(GENERATE(Catch::Generators::from_range(SplitCase::names())));
  const Scratch scratch;
  const std::string compiled = scratch.path("compiled.json");
  result_of({"compile", split.graph, "-o", compiled});

  for (const std::string& model : {split.graph, compiled}) {
    const auto plan = nlohmann::json::parse(result_of({"plan", model, "--json"}));
    std::map<std::string, std::string> devices;
    for (const auto& node : plan.at("nodes")) {
      if (node.at("op") != "Copy") node.at("device").get_to(devices[node.at("name")]);
    }
    CHECK(devices == split.devices);
    CHECK(std::ranges::count_if(plan.at("copies"), [](const auto& copy) { return copy.at("kind") == "internal"; }) ==
          split.internal_copies);
    for (const auto& device : plan.at("devices")) CHECK(device.at("arena_bytes") >= device.at("lower_bound_bytes"));

    const Scratch results;
    Words words{"run", "--output-dir", results.path("new/folder"), "--remap", "cuda=sim"};
    for (const auto& [name, path] : split.input_files) words.insert(words.end(), {"--input", name + '=' + path});
    words.push_back(model);
    CHECK_THAT(result_of(words), ContainsSubstring("simulated"));
    split.check_outputs({load_tensor(results.path("new/folder/output_0.npy"))});

    CHECK_THAT(result_of({"check", "--remap", "cuda=sim", model, "--sim-seed", "1"}),
               ContainsSubstring("agree") && ContainsSubstring("simulated"));
  }
}

TEST_CASE("repeated options keep their order, and leave MODEL alone") {
  const auto plan = nlohmann::json::parse(
      result_of({"plan", "--place", "*=sim:1", "--place", "add=cpu", SplitCase("diamond").graph, "--json"}));
  for (const auto& node : plan.at("nodes")) CHECK(node.at("device") == (node.at("name") == "add" ? "cpu:0" : "sim:1"));
  CHECK(plan.at("simulated") == true);
}

TEST_CASE("wrong usage has status 2") {
  const std::string model = SplitCase("diamond").graph;
  CHECK_THAT(complaint_of(2, {}), ContainsSubstring("plan"));
  CHECK_THAT(complaint_of(2, {"plam", model}), ContainsSubstring("did you mean \"plan\""));
  CHECK_THAT(complaint_of(2, {"plan"}), ContainsSubstring("MODEL"));
  CHECK_THAT(complaint_of(2, {"compile", model}), ContainsSubstring("--output"));
  CHECK_THAT(complaint_of(2, {"plan", model, "--\x1b[2J"}), !ContainsSubstring("\x1b"));
  for (const Words& option : std::vector<Words>{{"--device", "tpu"},
                                                {"--place", "add"},
                                                {"--remap", "cuda"},
                                                {"--storage", "kep"},
                                                {"--shape", "x=1x"},
                                                {"--shape", "x=-1x10"},
                                                {"--threads", "-1"},
                                                {"--runs", "0"},
                                                {"--runs", "1.5"},
                                                {"--sim-latency", "nan"},
                                                {"--sim-bandwidth", "0"},
                                                {"--unknown", "1"}}) {
    CHECK_THAT(complaint_of(2, {"bench", model, option[0], option[1]}), ContainsSubstring(option[0]));
  }
}

TEST_CASE("a refusal has status 1, and says where") {
  const Scratch scratch;
  const std::string model = SplitCase("diamond").graph;
  CHECK_THAT(complaint_of(1, {"plan", scratch.path("absent.json")}), ContainsSubstring("absent.json"));
  CHECK_THAT(complaint_of(1, {"plan", scratch.write("cut.json", "{\"format\": ")}), ContainsSubstring("cut.json"));
  CHECK_THAT(complaint_of(1, {"plan", model, "--place", "nothing*=sim"}), ContainsSubstring("nothing*"));
  CHECK_THAT(complaint_of(1, {"bench", model, "--remap", "cuda=cuda:99"}), ContainsSubstring("cuda:99"));
  CHECK_THAT(complaint_of(1, {"compile", model, "-o", scratch.path("cut.json/out.json")}),
             ContainsSubstring("cut.json"));
  CHECK(call({"plan", model}, "/dev/full").status == 1);

  const std::string own = write_gather(scratch);
  const std::string before = read_text(own);
  complaint_of(1, {"compile", own, "-o", scratch.path("./model.json")});
  CHECK(read_text(own) == before);
}

TEST_CASE("plan writes both pictures or neither, and never over its model") {
  const Scratch scratch;
  const std::string model = write_gather(scratch);
  const std::string before = read_text(model);
  const std::string page = scratch.path("plan.html");
  const std::string dot = scratch.path("plan.dot");
  for (const std::string& bad : {scratch.path("./model.json"), page, scratch.path("no/folder.dot")}) {
    CHECK_THAT(complaint_of(1, {"plan", model, "--shape", "at=2", "--html", page, "--dot", bad}),
               ContainsSubstring(bad));
  }
  complaint_of(1, {"plan", model, "--shape", "at=2", "--html", model});
  CHECK(read_text(model) == before);
  CHECK(!std::filesystem::exists(page));

  result_of({"plan", model, "--shape", "at=2", "--html", page, "--dot", dot});
  CHECK_THAT(read_text(page), ContainsSubstring(R"("op":"Gather")"));
  CHECK_THAT(read_text(dot), ContainsSubstring("y (Gather)"));
}

TEST_CASE("run converts NumPy's default types, with a note") {
  const Scratch scratch;
  const Outcome outcome =
      call({"run", write_gather(scratch), "--output-dir", scratch.path("out"), "--input",
            "table=" + write_tensor(scratch, "a=b.npy", Tensor::of<double>({3}, {0.5, 1.5, 2.5})), "--input",
            "at=" + write_tensor(scratch, "at.npy", Tensor::of<std::int32_t>({2}, {-1, 0}))});
  REQUIRE(outcome.status == 0);
  CHECK_THAT(outcome.err, ContainsSubstring("float64 to float32") && ContainsSubstring("int32 to int64"));
  CHECK_THAT(outcome.out, ContainsSubstring("float32[2]  [2.5, 0.5]") && !ContainsSubstring("simulated"));
  CHECK(floats_of(load_tensor(scratch.path("out/output_0.npy"))) == std::vector<float>{2.5, 0.5});
}

TEST_CASE("run takes a bare file for a model's only input") {
  const SplitCase split("log_fan");
  const Scratch scratch;
  result_of({"run", "--input", split.input_files.at("x"), split.graph, "--remap", "cuda=cpu", "--output-dir",
             scratch.path("")});
  split.check_outputs({load_tensor(scratch.path("output_0.npy"))});
}

TEST_CASE("run writes nothing when an input is wrong") {
  const Scratch scratch;
  const std::string table = write_tensor(scratch, "table.npy", Tensor::of<float>({3}, {1, 2, 3}));
  const std::string at = write_tensor(scratch, "at.npy", Tensor::of<std::int64_t>({1}, {3}));
  const auto refusal = [&](const Words& inputs) {
    Words words{"run", write_gather(scratch), "--output-dir", scratch.path("out")};
    for (const std::string& input : inputs) words.insert(words.end(), {"--input", input});
    const std::string complaint = complaint_of(1, words);
    CHECK_FALSE(std::filesystem::exists(scratch.path("out/output_0.npy")));
    return complaint;
  };
  CHECK_THAT(refusal({}), ContainsSubstring("\"table\" (float32[3])") && ContainsSubstring("\"at\" (int64[n])"));
  CHECK_THAT(refusal({table}), ContainsSubstring("which of the 2 inputs"));
  CHECK_THAT(refusal({"tabel=" + table}), ContainsSubstring("did you mean \"table\""));
  CHECK_THAT(refusal({"table=" + table, "table=" + table}), ContainsSubstring("twice"));
  CHECK_THAT(refusal({"table=" + at}), ContainsSubstring("at.npy") && ContainsSubstring("int64[1]"));
  CHECK_THAT(refusal({"table=" + scratch.write("cut.npy", read_text(table).substr(0, 70))}),
             ContainsSubstring("cut.npy"));
  CHECK_THAT(refusal({"table=" + table, "at=" + at}), ContainsSubstring("node \"y\""));
}

TEST_CASE("check names the first node that differs") {
  // Unfused, a huge bias swallows the product before the mean takes the bias away. Folded, the two cancel first.
  const Scratch scratch;
  const std::string model = write_model(scratch, R"(
    "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 1, 256, 256]}],
    "constants": [{"name": "w", "dtype": "float32", "shape": [1, 1, 1, 1], "values": [1]},
                  {"name": "huge", "dtype": "float32", "shape": [1], "values": [1e10]},
                  {"name": "one", "dtype": "float32", "shape": [1], "values": [1]}],
    "nodes": [{"name": "conv", "op": "Conv", "inputs": ["x", "w", "huge"]},
              {"name": "norm", "op": "BatchNormalization", "inputs": ["conv", "one", "one", "huge", "one"]},
              {"name": "later", "op": "Softmax", "inputs": ["norm"]}],
    "outputs": ["later"])");
  const Outcome outcome = call({"check", model});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, ContainsSubstring("differs is \"norm\"") && ContainsSubstring("fuses \"conv\", \"norm\""));
  CHECK_THAT(result_of({"check", model, "--no-fuse"}), ContainsSubstring("agree"));
}

TEST_CASE("check takes NaN to equal NaN") {
  const Scratch scratch;
  const std::string model = write_model(scratch, R"("inputs": [{"name": "x", "dtype": "float32", "shape": [3]}],
    "nodes": [{"name": "y", "op": "Log", "inputs": ["x"]}], "outputs": ["y"])");
  const std::string input = write_tensor(scratch, "x.npy", Tensor::of<float>({3}, {-1, 0, 2}));
  CHECK_THAT(result_of({"check", model, "--device", "sim", "--input", input}), ContainsSubstring("agree"));
}

TEST_CASE("bench makes its own inputs, and says whether its times are measured or simulated") {
  const Scratch scratch;
  const std::string model = write_gather(scratch);
  const auto times = nlohmann::json::parse(result_of({"bench", model, "--json", "--runs", "7", "--shape", "at=500"}));
  CHECK(times.at("runs") == 7);
  CHECK(times.at("timing") == "measured");
  CHECK(times.at("load_ms") > 0);
  CHECK(times.at("min_ms") <= times.at("median_ms"));
  CHECK(times.at("median_ms") <= times.at("p99_ms"));

  const Outcome simulated = call({"bench", model, "--device", "sim", "--runs", "2", "--warmup", "0"});
  CHECK_THAT(simulated.out, ContainsSubstring("simulated") && !ContainsSubstring("measured"));
  CHECK_THAT(simulated.err, ContainsSubstring("taken as int64[1]"));
}

TEST_CASE("bench profiles each step, and writes the profile as a trace") {
  const Scratch scratch;
  const std::string model = write_model(scratch, R"(
    "inputs": [{"name": "x", "dtype": "float32", "shape": [30, 30]}],
    "nodes": [{"name": "square", "op": "MatMul", "inputs": ["x", "x"], "device_type": "sim"}],
    "outputs": ["square"])");
  const auto report =
      nlohmann::json::parse(result_of({"bench", model, "--json", "--runs", "3", "--trace", scratch.path("t.json")}));
  const auto& steps = report["profile"];
  const auto product = std::ranges::find_if(steps, [](const auto& step) { return step["op"] == "MatMul"; });
  REQUIRE(product != steps.end());
  const double ms = (*product)["ms"];
  CHECK(std::llround(1e6 * ms * (*product)["gflop_per_s"].get<double>()) == 2 * 30 * 30 * 30);
  CHECK(std::llround(1e6 * ms * (*product)["gb_per_s"].get<double>()) == 3 * 30 * 30 * 4);

  const std::string trace = read_text(scratch.path("t.json"));
  const auto events = nlohmann::json::parse(trace)["traceEvents"];
  CHECK(std::ranges::count_if(events, [](const auto& event) { return event["ph"] == "X"; }) == std::ssize(steps));
  CHECK_THAT(trace, ContainsSubstring("sim:0 (simulated)"));
}

TEST_CASE("profile writes costs that plan and a sweep use", "[costs]") {
  const Scratch scratch;
  const std::string model = write_gather(scratch);
  const std::string costs = scratch.path("costs.json");
  const Outcome profiled = call({"profile", model, "-o", costs, "--devices", "cpu,sim", "--shape", "at=5", "--runs",
                                 "3", "--sim-latency", "0", "--budget", "sim=64KiB"});
  CHECK(profiled.status == 0);
  CHECK(profiled.err.empty());  // No progress bar, as this is no terminal.

  const auto plan = nlohmann::json::parse(
      result_of({"plan", model, "--json", "--costs", costs, "--shape", "at=5", "--device", "sim"}));
  CHECK(plan.at("predicted_ms") > 0);
  CHECK_THAT(plan.at("prediction_basis"), ContainsSubstring("cpu:0 measured") && ContainsSubstring("sim:0 simulated"));

  Words sweep{"bench", model, "--sweep", "--json", "--costs", costs, "--runs", "2", "--devices", "cpu,sim,cuda:99"};
  const auto report = nlohmann::json::parse(result_of(sweep));
  CHECK(report.at("median_ms") > 0);
  std::map<std::string, std::string> timings;
  for (const auto& point : report.at("sweep")) timings[point.at("label")] = point.at("timing");
  CHECK(timings.at("all on cpu:0") == "measured");
  CHECK(timings.at("all on sim:0") == "simulated");
  CHECK(timings.at("all on cuda:99") == "predicted");

  sweep.insert(sweep.end(), {"--device", "cuda:99"});
  CHECK(!nlohmann::json::parse(result_of(sweep)).contains("median_ms"));
}

TEST_CASE("a model is never mistaken for a cost file", "[costs]") {
  const Scratch scratch;
  const std::string model = write_gather(scratch);
  CHECK_THAT(complaint_of(1, {"bench", model, "--costs", model}), ContainsSubstring("not a cost file"));
}

TEST_CASE("no result replaces the model, the costs or a tensor") {
  const Scratch scratch;
  const std::string model = write_gather(scratch);
  const std::string costs = write_fast_accelerator(scratch, "sim");
  const std::string at = write_tensor(scratch, "at.npy", Tensor::of<std::int64_t>({1}, {0}));
  const auto check_kept = [&](const std::string& command, const std::string& option, const std::string& victim) {
    const std::string before = read_text(victim);
    CHECK_THAT(complaint_of(1, {command, model, "--shape", "at=1", "--costs", costs, option, victim}),
               ContainsSubstring(option + " would replace"));
    CHECK(read_text(victim) == before);
  };
  check_kept("bench", "--trace", model);
  check_kept("bench", "--html", at);
  check_kept("profile", "-o", model);
  check_kept("profile", "-o", at);
  check_kept("compile", "-o", costs);
  result_of({"profile", model, "--shape", "at=1", "--runs", "1", "--devices", "cpu", "--costs", costs, "-o", costs});
}

TEST_CASE("auto places for the inputs that will run, on the devices that are present", "[auto]") {
  const Scratch scratch;
  const std::string model = write_softmax(scratch);
  const std::string rows = write_tensor(scratch, "x.npy", Tensor::of<float>({64, 256}, std::vector<float>(64 * 256)));
  const Words run{"run", model, "--input", rows, "--place", "auto", "--costs", write_fast_accelerator(scratch, "sim")};
  const auto with = [&](const Words& more) {
    Words words = run;
    words.insert(words.end(), more.begin(), more.end());
    return words;
  };
  CHECK_THAT(result_of(run), ContainsSubstring("sim:0"));
  CHECK_THAT(result_of(with({"--budget", "sim=16KiB"})), ContainsSubstring("Ran on cpu:0\n"));  // One row would fit.
  CHECK_THAT(result_of(with({"--devices", "sim", "--devices", "cpu"})), ContainsSubstring("sim:0"));

  write_fast_accelerator(scratch, "cuda:99");
  const Outcome without_gpu = call(run);
  CHECK(without_gpu.status == 0);
  CHECK_THAT(without_gpu.err, ContainsSubstring("leaves out cuda:99, which is absent"));
  CHECK_THAT(complaint_of(1, with({"--devices", "cpu,cuda:99"})), ContainsSubstring("cuda:99"));
  CHECK_THAT(call({"run", model, "--input", rows, "--devices", "sim"}).err, ContainsSubstring("without --place auto"));
}

TEST_CASE("plan and bench warn of a slow placement", "[auto]") {
  const Scratch scratch;
  for (const char* command : {"plan", "bench"}) {
    const Outcome outcome = call({command, write_softmax(scratch), "--json", "--shape", "x=1x256", "--device", "cpu",
                                  "--costs", write_fast_accelerator(scratch, "sim")});
    CHECK(nlohmann::json::accept(outcome.out));
    CHECK_THAT(outcome.err, ContainsSubstring("warning: this placement is predicted to take") &&
                                ContainsSubstring("on sim:0 with --place auto"));
  }
}

TEST_CASE("compile refuses a budget that nothing fits, and says that it saves none", "[budget]") {
  const Scratch scratch;
  Words words{"compile",  write_softmax(scratch),
              "-o",       scratch.path("out.json"),
              "--shape",  "x=1x256",
              "--device", "sim",
              "--budget", "sim=100"};
  CHECK_THAT(complaint_of(1, words), ContainsSubstring("the smallest that would do"));
  CHECK_FALSE(std::filesystem::exists(scratch.path("out.json")));
  words.back() = "sim=1MB";
  CHECK_THAT(call(words).err, ContainsSubstring("budgets are not saved"));
  CHECK(std::filesystem::exists(scratch.path("out.json")));
}

TEST_CASE("the program describes itself and the devices") {
  CHECK(result_of({"--version"}).starts_with("tandem 0."));
  CHECK_THAT(result_of({"--help"}), ContainsSubstring("compile"));
  CHECK_THAT(result_of({"bench", "--help"}), ContainsSubstring("--warmup"));
  CHECK_THAT(result_of({"devices"}),
             ContainsSubstring("cpu:0") && ContainsSubstring("cuda") && ContainsSubstring("simulated"));
}

}  // namespace tandem::test
