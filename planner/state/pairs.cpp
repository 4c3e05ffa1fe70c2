#include "planner/state/pairs.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/bad_argument.h"
#include "base/text.h"

namespace tandem {
namespace {

// What exporters write in an input's name, and in its output's. An empty text is added at either end.
constexpr auto usual_spellings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"past_key_values", "present"},
    {"past", "present"},
    {"input_", "output_"},
    {"_in", "_out"},
    {"in_", "out_"},
    {"", "new_"},
    {"", "next_"},
    {"", "present_"},
    {"", "updated_"},
    {"", "_out"},
    {"", "_new"},
    {"", "_next"},
    {"", "N"},
});

// Many models have an input_x and an output_x that are no state, so the looser spellings need one of these too.
bool sounds_like_state(const std::string& name) {
  return std::ranges::any_of(std::array{"past", "cache", "state"}, [lower = lower_case(name)](const char* word) {
    return lower.find(word) != std::string::npos;
  });
}

std::map<std::string, std::string> usual_pairs(const Graph& graph, const std::vector<std::string>& outputs) {
  std::set<std::string> free(outputs.begin(), outputs.end());
  std::map<std::string, std::string> pairs;
  for (const auto& [old_text, new_text] : usual_spellings) {
    for (const InputSpec& spec : graph.input_specs) {
      const std::string& name = spec.name;
      const std::size_t place = name.find(old_text);
      if (place == std::string::npos || !sounds_like_state(name)) continue;
      for (const std::size_t at : {place, old_text.empty() ? name.size() : name.rfind(old_text)}) {
        const std::string output = std::string(name).replace(at, old_text.size(), new_text);
        if (!pairs.contains(name) && free.erase(output) > 0) pairs[name] = output;
      }
    }
  }
  return pairs;
}

// Puts the items at `last` after all others, in that order.
template <class T>
void move_to_end(std::vector<T>& items, const std::vector<std::size_t>& last) {
  const std::set<std::size_t> moved(last.begin(), last.end());
  std::vector<T> ordered;
  for (std::size_t index = 0; index < items.size(); ++index) {
    if (!moved.contains(index)) ordered.push_back(items[index]);
  }
  for (const std::size_t index : last) ordered.push_back(items[index]);
  items = std::move(ordered);
}

}  // namespace

std::vector<StateTensor> pair_state(Graph& graph, const Options& options) {
  std::vector<std::string> names;
  for (const ValueId output : graph.outputs) names.push_back(graph.values[output].name);
  std::map<std::string, std::string> pairs = options.state_auto ? usual_pairs(graph, names) : decltype(pairs)();
  for (const auto& [input, output] : options.state) pairs[input] = output;
  if (pairs.empty()) {
    throw bad_argument("--state auto finds no input and output that are named as a pair, such as past.0 and present.0",
                       "name each pair, as with --state INPUT=OUTPUT");
  }

  const InputFinder finder(graph.input_specs);
  std::map<std::size_t, std::size_t> output_of;
  std::set<std::size_t> taken;
  for (const auto& [input, output] : pairs) {
    const std::size_t index = std::ranges::find(names, output) - names.begin();
    if (index == names.size())
      throw bad_argument(concat("the model has no output ", quote(output)), suggest(output, names));
    if (!taken.insert(index).second)
      throw bad_argument(concat("the output ", quote(output), " is paired with two inputs"), "give each input its own");
    output_of[finder.index_of(input)] = index;
  }

  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  std::vector<StateTensor> tensors;
  for (const auto& [input, output] : output_of) {
    tensors.push_back(
        {graph.inputs.size() - pairs.size() + inputs.size(), names.size() - pairs.size() + inputs.size()});
    inputs.push_back(input);
    outputs.push_back(output);
  }
  move_to_end(graph.inputs, inputs);
  move_to_end(graph.input_specs, inputs);
  move_to_end(graph.outputs, outputs);
  if (!graph.declared_outputs.empty()) move_to_end(graph.declared_outputs, outputs);
  return tensors;
}

}  // namespace tandem
