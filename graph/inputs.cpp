#include "graph/inputs.h"

#include "base/text.h"

namespace tandem {
namespace {

struct BoundSymbol {
  std::int64_t size;
  std::string input;
};
using Symbols = std::map<std::string, BoundSymbol>;

void fix(InputSpec& spec, const Shape& shape, Symbols& symbols) {
  const auto refuse = [&](const std::string& problem, const std::string& mend) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .where = concat("input ", quote(spec.name)),
                 .cause = concat("its shape is ", shape, ", but ", problem),
                 .mend = mend});
  };
  const auto fits = [](const Dim& dim, std::int64_t size) { return size >= 0 && (dim.size < 0 || dim.size == size); };
  if (!std::ranges::equal(spec.dims, shape, fits)) {
    refuse(concat("the model takes ", spec), "give a tensor of that shape");
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& dim = spec.dims[axis];
    if (dim.size < 0 && !dim.symbol.empty()) {
      const BoundSymbol& bound = symbols.try_emplace(dim.symbol, BoundSymbol{shape[axis], spec.name}).first->second;
      if (bound.size != shape[axis]) {
        refuse(concat("axis ", axis, " is ", quote(dim.symbol), ", which is ", bound.size, " in ", quote(bound.input)),
               "give both axes the same size");
      }
    }
    dim = {.size = shape[axis]};
  }
}

}  // namespace

std::optional<TensorType> fixed_type(const InputSpec& spec) {
  TensorType type{spec.dtype};
  for (const Dim& dim : spec.dims) {
    if (dim.size < 0) return std::nullopt;
    type.shape.push_back(dim.size);
  }
  return type;
}

InputFinder::InputFinder(const std::vector<InputSpec>& specs) {
  for (std::size_t index = 0; index < specs.size(); ++index) indices_.emplace(specs[index].name, index);
}

std::optional<std::size_t> InputFinder::find(std::string_view name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

std::size_t InputFinder::index_of(const std::string& name) const {
  if (const auto index = find(name)) return *index;
  std::vector<std::string> names(indices_.size());
  for (const auto& [known, index] : indices_) names.at(index) = known;
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = concat("the model has no input ", quote(name)),
               .mend = suggest(name, names)});
}

std::vector<InputSpec> fix_sizes(std::vector<InputSpec> specs, const Shapes& shapes) {
  Symbols symbols;
  const InputFinder finder(specs);
  for (const auto& [name, shape] : shapes) fix(specs[finder.index_of(name)], shape, symbols);
  for (InputSpec& spec : specs) {
    for (Dim& dim : spec.dims) {
      const auto bound = symbols.find(dim.symbol);
      if (dim.size < 0 && bound != symbols.end()) dim = {.size = bound->second.size};
    }
  }
  return specs;
}

}  // namespace tandem
