// Loads a SessionPool with callers who each send a request as soon as their last is answered. For each number on stdin
// it does so for that many milliseconds, and prints on one line when each request was sent and answered.
// A job without callers prints the memory that a further Session takes.

#include <malloc.h>
#include <tandem/tandem.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using Inputs = std::map<std::string, tandem::Tensor>;
using Milliseconds = std::chrono::duration<double, std::milli>;

std::int64_t anonymous_resident_bytes() {
  std::int64_t pages = 0;
  std::int64_t resident = 0;
  std::int64_t of_files = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident >> of_files;
  return (resident - of_files) * getpagesize();
}

// The growth of the process for each further Session that has run.
std::int64_t bytes_per_session(const tandem::Model& model, const Inputs& inputs) {
  constexpr int further = 8;
  std::vector<tandem::Session> sessions;
  sessions.emplace_back(model).run(inputs);
  malloc_trim(0);  // Or they would move unseen into what loading has freed.
  const std::int64_t before = anonymous_resident_bytes();
  for (int index = 0; index < further; ++index) sessions.emplace_back(model).run(inputs);
  return (anonymous_resident_bytes() - before) / further;
}

void bring_weights_for(tandem::SessionPool& pool, const Inputs& inputs, int callers, double ms) {
  const auto now = [start = Clock::now()] { return Milliseconds(Clock::now() - start).count(); };
  const auto call = [&] {
    std::vector<double> times;
    while (now() < ms) {
      times.push_back(now());
      pool.run(inputs);
      times.push_back(now());
    }
    return times;
  };
  std::vector<std::future<std::vector<double>>> calls(callers);
  for (auto& caller : calls) caller = std::async(std::launch::async, call);
  for (auto& caller : calls) {
    for (const double time : caller.get()) std::cout << std::fixed << time << ' ';
  }
  std::cout << '\n' << std::flush;
}

void do_job(const nlohmann::json& job) {
  tandem::Options options{.threads = job.at("threads")};
  Inputs inputs;
  for (const auto& [name, file] : job.at("inputs").items()) {
    inputs[name] = tandem::load_tensor(file);
    options.shapes[name] = inputs[name].shape();
  }
  const tandem::Model model = tandem::Model::load(job.at("model"), options);
  if (job.contains("callers")) {
    tandem::SessionPool pool(model);
    for (double ms = 0; std::cin >> ms;) bring_weights_for(pool, inputs, job.at("callers"), ms);
  } else {
    const std::int64_t session_bytes = bytes_per_session(model, inputs);
    std::cout << session_bytes << ' ' << model.plan().devices[0].arena_bytes << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: bench_serve JOB\n  JOB is JSON, as bench/serving.py writes it\n";
    return 2;
  }
  try {
    do_job(nlohmann::json::parse(argv[1]));
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
