#include "cli/inputs.h"

#include <tandem/files.h>

#include <cmath>
#include <filesystem>
#include <optional>

#include "base/bad_argument.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/elements.h"
#include "graph/inputs.h"
#include "runtime/state/workload.h"

namespace tandem {
namespace {

struct InputFile {
  std::size_t index;
  std::string path;
};

// Both a name and a path may hold '=', so the longest of the model's names decides where the argument splits.
InputFile parse_argument(const std::vector<InputSpec>& specs, const InputFinder& finder, std::size_t required,
                         const std::string& argument) {
  for (std::size_t end = argument.size(); end-- > 0;) {
    if (argument[end] != '=') continue;
    if (const auto index = finder.find(std::string_view(argument).substr(0, end)))
      return {*index, argument.substr(end + 1)};
  }
  if (specs.empty()) throw bad_argument("the model has no inputs", "leave --input out");

  const std::size_t equals = argument.find('=');
  std::error_code ignored;
  if (equals != std::string::npos && !std::filesystem::exists(argument, ignored)) {
    return {finder.index_of(argument.substr(0, equals)), argument.substr(equals + 1)};
  }
  if (required == 1) return {0, argument};
  throw bad_argument(concat(quote(argument), " does not say which of the ", specs.size(), " inputs it is for"),
                     concat("write --input ", printable(specs.front().name), '=', printable(argument)));
}

template <class To, class From>
Tensor convert(const Tensor& tensor) {
  Tensor converted({dtype_of<To>(), tensor.shape()});
  std::ranges::transform(tensor.values<From>(), converted.values<To>().begin(),
                         [](From value) { return static_cast<To>(value); });
  return converted;
}

void require_float32_range(const Tensor& tensor) {
  for (const double value : tensor.values<double>()) {
    if (std::isinf(value) || !std::isinf(static_cast<float>(value))) continue;
    throw bad_argument(concat("it holds ", value, ", which is beyond the range of float32"),
                       "scale or clip the values");
  }
}

// Mends the two slips that NumPy's default types invite.
Tensor adapt(const InputSpec& spec, const Tensor& tensor) {
  const bool narrow = tensor.dtype() == DType::float64 && spec.dtype == DType::float32;
  const bool widen = tensor.dtype() == DType::int32 && spec.dtype == DType::int64;
  if (!narrow && !widen) return tensor;
  if (narrow) require_float32_range(tensor);
  note(concat("input ", quote(spec.name), " was converted from ", tensor.dtype(), " to ", spec.dtype));
  return narrow ? convert<float, double>(tensor) : convert<std::int64_t, std::int32_t>(tensor);
}

void check_fits(const InputSpec& spec, const Tensor& tensor) {
  if (tensor.dtype() != spec.dtype) {
    throw bad_argument(concat("it is ", tensor.type(), ", but input ", quote(spec.name), " is ", spec),
                       concat("save the tensor as ", spec.dtype));
  }
  check_shape(spec, tensor.shape());
}

void require_all(const std::vector<InputSpec>& specs, const std::vector<Tensor>& inputs) {
  std::vector<std::string> absent;
  for (std::size_t index = 0; index < specs.size(); ++index) {
    if (!inputs[index]) absent.push_back(concat(quote(specs[index].name), " (", specs[index], ')'));
  }
  if (absent.empty()) return;
  throw bad_argument(concat("no file was given for the input", absent.size() == 1 ? " " : "s ", join(absent)),
                     "add --input NAME=FILE for each input");
}

TensorType choose_type(const InputSpec& spec) {
  if (const std::optional<TensorType> fixed = fixed_type(spec)) return *fixed;
  if (!spec.has_rank) {
    throw bad_argument(concat("input ", quote(spec.name), " declares no shape"),
                       "give it a file, or a shape, as with " + shape_options_for({spec}));
  }
  TensorType type{spec.dtype};
  for (const Dim& dim : spec.dims) type.shape.push_back(dim.size >= 0 ? dim.size : 1);
  note(concat("input ", quote(spec.name), " is ", spec, ", taken as ", type, "; --shape sets other sizes"));
  return type;
}

// The optional inputs come after the `required` ones. One that is not given is left undefined.
std::vector<Tensor> read_inputs(const std::vector<InputSpec>& specs, std::size_t required,
                                const std::vector<std::string>& arguments) {
  std::vector<Tensor> inputs(specs.size());
  const InputFinder finder(specs);
  for (const std::string& argument : arguments) {
    const InputFile file = parse_argument(specs, finder, required, argument);
    const InputSpec& spec = specs[file.index];
    Tensor& input = inputs[file.index];
    if (input) throw bad_argument(concat("input ", quote(spec.name), " is given twice"), "keep one of them");
    input = load_tensor(file.path);
    located([&] { return printable(file.path); }, [&] { check_fits(spec, input = adapt(spec, input)); });
  }
  return inputs;
}

// `with_state` is the graph, if it has state.
void make_up_missing(const std::vector<InputSpec>& specs, const Graph* with_state, std::vector<Tensor>& inputs) {
  Shapes shapes;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index]) shapes[specs[index].name] = inputs[index].shape();
  }
  const std::vector<InputSpec> sized = fix_sizes(specs, shapes);
  const std::vector<Tensor> typical =
      with_state != nullptr ? typical_inputs(*with_state, sized, 1) : std::vector<Tensor>();
  std::mt19937 random;  // The default seed, so that every call sees the same inputs.
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index])
      inputs[index] = typical.empty() ? random_tensor(choose_type(sized[index]), random) : typical[index];
  }
}

std::vector<std::string> optional_inputs_given(const Graph& graph, const Request& request) {
  std::vector<std::string> given;
  for (const InputSpec& spec : graph.optional_inputs) {
    const auto names_it = [&](const std::string& argument) { return argument.starts_with(spec.name + '='); };
    if (!graph.state && std::ranges::any_of(request.inputs, names_it)) given.push_back(spec.name);
  }
  return given;
}

}  // namespace

RunInputs::RunInputs(Graph& graph, const Request& request, MissingInputs missing)
    : request_(request), missing_(missing), optional_names_(optional_inputs_given(graph, request)) {
  if (!optional_names_.empty()) graph = graph.with_inputs(optional_names_);
  if (graph.state) with_state_ = graph;
  specs_ = located([&] { return graph.source; }, [&] { return fix_sizes(graph.input_specs, request.options.shapes); });
}

const std::vector<Tensor>& RunInputs::tensors() {
  if (tensors_) return *tensors_;
  std::vector<InputSpec> callers = specs_;
  if (with_state_) callers.resize(with_state_->state->caller_inputs);
  std::vector<Tensor> inputs = read_inputs(callers, callers.size() - optional_names_.size(), request_.inputs);
  if (missing_ == MissingInputs::refuse) require_all(callers, inputs);
  make_up_missing(specs_, with_state_ ? &*with_state_ : nullptr, inputs);
  return tensors_.emplace(std::move(inputs));
}

Options RunInputs::sampled_options() {
  Options options = request_.options;
  if (with_state_) return options;
  for (std::size_t index = 0; index < specs_.size(); ++index)
    options.sample_inputs[specs_[index].name] = tensors()[index];
  return options;
}

Options RunInputs::sized_options() {
  Options options = sampled_options();
  for (const auto& [name, tensor] : options.sample_inputs) options.shapes[name] = tensor.shape();
  return options;
}

}  // namespace tandem
