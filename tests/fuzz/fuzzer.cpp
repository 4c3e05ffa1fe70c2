// The program of `make fuzz`: fuzzer --parser=NAME --seconds=N --folder=FOLDER [libFuzzer's flags] [files to replay]
// It keeps its corpus in FOLDER/corpus and each input that shows a fault in FOLDER, and goes on after a fault if it
// can. Without a parser, it lists them.

#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <unordered_set>

#include "base/text.h"
#include "tests/fuzz/json_mutations.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace tandem::fuzz {
namespace {

constexpr double most_seconds_for_one = 10;

// The processor's time, since the machine may be busy.
double seconds_spent() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

struct Campaign {
  const Parser* parser = nullptr;
  double seconds = 0;
  std::string folder;
  std::string_view input;
  std::size_t runs = 0;
  std::size_t plans = 0;
  std::size_t faults = 0;
  std::set<std::string> exceptions;
  std::unordered_set<std::size_t> unseen_plans;  // Hashes of inputs that gave a plan, until they show in the corpus.
  std::vector<std::string> sound_corpus;

  static std::size_t hash_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

  static std::string save(const std::string& prefix, std::string_view bytes) {
    std::string path = concat(prefix, hash_of(bytes));
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
  }

  void note_fault(const std::string& what) {
    ++faults;
    std::cerr << "FAULT with " << save(folder + "/fault-", input) << ": " << what << '\n';
  }

  // One input is enough for messages that differ only in their places and numbers.
  void note_exception(const std::string& what) {
    std::string kind = what.substr(what.rfind(": ") + 1);
    std::erase_if(kind, [](unsigned char letter) { return std::isdigit(letter) != 0; });
    if (exceptions.insert(kind).second) note_fault(what);
  }

  void run(std::string_view bytes) {
    input = bytes;
    ++runs;
    const double start = seconds_spent();
    try {
      // The length chooses the options, so that a mutation can try others.
      if (!refusal_of(*parser, bytes, option_sets()[bytes.size() % option_sets().size()])) {
        ++plans;
        unseen_plans.insert(hash_of(bytes));
      }
    } catch (const std::exception& thrown) {
      note_exception(thrown.what());
    }
    if (seconds_spent() > start + most_seconds_for_one) note_fault("it is slow");
  }

  // Most of a corpus is refused, and a change seldom mends that. So half the changes start from what gave a plan.
  std::string parent_for(std::string_view offered, Random& random) {
    if (unseen_plans.erase(hash_of(offered)) > 0) return sound_corpus.emplace_back(offered);
    return sound_corpus.empty() || one_in(2, random) ? std::string(offered) : pick(sound_corpus, random);
  }

  [[noreturn]] void finish() const {
    std::cerr << concat(parser->name, ": ", static_cast<int>(seconds_spent()), " s of CPU, ", runs, " inputs, ", plans,
                        " plans, ", faults, " faults\n");
    std::exit(faults == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
} campaign;

std::string flag_value(std::span<char*> arguments, std::string_view flag) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(flag)) return std::string(argument.substr(flag.size()));
  }
  return {};
}

void start_campaign(std::span<char*> arguments) {
  const auto parser = std::ranges::find(parsers(), flag_value(arguments, "--parser="), &Parser::name);
  if (parser == parsers().end()) {
    for (const Parser& known : parsers()) std::cout << known.name << '\n';
    std::exit(EXIT_SUCCESS);
  }
  campaign.parser = &*parser;
  campaign.seconds = std::stod(flag_value(arguments, "--seconds="));
  campaign.folder = flag_value(arguments, "--folder=");
  std::filesystem::create_directories(campaign.folder + "/corpus");
  for (const std::string& seed : parser->seeds()) Campaign::save(campaign.folder + "/corpus/seed-", seed);
}

std::size_t mutate_in_place(std::uint8_t* data, std::size_t size, std::size_t most, Random random) {
  if (seconds_spent() >= campaign.seconds) campaign.finish();
  char* const bytes = reinterpret_cast<char*>(data);
  const std::string parent = campaign.parent_for({bytes, size}, random);
  if (campaign.parser->mutate && !one_in(4, random)) {
    const auto changed = campaign.parser->mutate(parent, random);
    if (changed && changed->size() <= most) return changed->copy(bytes, most);
  }
  return LLVMFuzzerMutate(data, parent.copy(bytes, most), most);
}

}  // namespace

extern "C" {

int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  start_campaign({*arguments, static_cast<std::size_t>(*count)});
  return 0;
}

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  campaign.run({reinterpret_cast<const char*>(data), size});
  return 0;
}

std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  return mutate_in_place(data, size, most, Random(seed));
}

// UBSan calls this once for each place in the code.
void __ubsan_on_report() {  // NOLINT(bugprone-reserved-identifier)
  campaign.note_fault("undefined behaviour");
}
}

}  // namespace tandem::fuzz
