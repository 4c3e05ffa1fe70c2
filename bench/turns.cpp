// Tandem's side of bench/turns.py: for each count on stdin, runs a model so often and prints each run's milliseconds.

#include <tandem/tandem.h>

#include <chrono>
#include <iostream>

namespace {

void take_turns(std::span<char*> words) {
  tandem::Options options{.threads = std::stoi(words[1])};
  std::map<std::string, tandem::Tensor> named;
  for (std::size_t index = 2; index < words.size(); index += 2) {
    named[words[index]] = tandem::load_tensor(words[index + 1]);
    options.shapes[words[index]] = named[words[index]].shape();
  }
  const tandem::Model model = tandem::Model::load(words[0], options);
  tandem::Session session(model);
  std::vector<tandem::Tensor> outputs = session.run(named);
  std::vector<tandem::Tensor> inputs;
  for (const tandem::InputSpec& input : model.inputs()) inputs.push_back(named.at(input.name));

  for (std::size_t count = 0; std::cin >> count;) {
    std::vector<std::chrono::duration<double, std::milli>> times(count);
    for (auto& time : times) {
      const auto start = std::chrono::steady_clock::now();
      session.run(inputs, outputs);
      time = std::chrono::steady_clock::now() - start;
    }
    for (const auto& time : times) std::cout << time.count() << ' ';
    std::cout << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3 || argc % 2 == 0) {
    std::cerr << "usage: bench_turns MODEL THREADS [INPUT FILE]...\n";
    return 2;
  }
  try {
    take_turns({argv + 1, argv + argc});
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
