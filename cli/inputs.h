#pragma once

#include <tandem/tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "graph/graph.h"

namespace tandem {

enum class MissingInputs { refuse, make_random };

// The tensors that a command gives a model, from arguments of the form NAME=FILE or FILE. Made when first needed.
class RunInputs {
 public:
  RunInputs(const Graph& graph, const Request& request, MissingInputs missing);

  // One for each of the model's inputs, checked against it.
  const std::vector<Tensor>& tensors();

  // The request's options, with every size fixed to that of the tensors.
  Options sized_options();

  // Those to load the model with: a search must know the sizes that will run.
  Options load_options() { return request_.options.place_auto ? sized_options() : request_.options; }

 private:
  const Request& request_;
  MissingInputs missing_;
  std::vector<InputSpec> specs_;
  std::optional<std::vector<Tensor>> tensors_;
};

}  // namespace tandem
