#include "graph/inputs.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "base/text.h"

namespace tandem {
namespace {

using NamedSizes = std::map<std::string, std::int64_t>;

Error bad_shape(std::string where, std::string cause, std::string mend) {
  return Error({ErrorCode::invalid_argument, std::move(where), std::move(cause), std::move(mend)});
}

// Sorts the entries of Shapes into those for inputs and those for sizes.
class ShapeRules {
 public:
  ShapeRules(const std::vector<InputSpec>& specs, const Shapes& shapes) : of_input(specs.size()), specs_(specs) {
    const InputFinder finder(specs);
    for (const InputSpec& spec : specs) {
      for (const Dim& dim : spec.dims) {
        if (dim.size < 0 && !dim.symbol.empty()) symbols_.insert(dim.symbol);
      }
    }
    std::vector<const Shapes::value_type*> globs;
    for (const auto& entry : shapes) {
      if (const auto index = finder.find(entry.first)) {
        of_input[*index] = &entry.second;
      } else if (symbols_.contains(entry.first)) {
        add_size(entry.first, entry.second);
      } else {
        globs.push_back(&entry);
      }
    }
    std::ranges::stable_sort(globs, std::greater(), [](const auto* entry) { return entry->first.size(); });
    for (const auto* glob : globs) add_glob(glob->first, glob->second);
  }

  std::vector<const Shape*> of_input;  // Or null.
  NamedSizes sizes;

 private:
  void add_size(const std::string& name, const Shape& shape) {
    if (shape.size() != 1 || shape[0] < 0) {
      throw bad_shape("", concat(quote(name), " is one size, and cannot be ", shape),
                      concat("give it one number, as with --shape ", printable(name), "=1"));
    }
    sizes[name] = shape[0];
  }

  void add_glob(const std::string& glob, const Shape& shape) {
    bool matches = false;
    for (std::size_t index = 0; index < specs_.size(); ++index) {
      if (fnmatch(glob.c_str(), specs_[index].name.c_str(), 0) != 0) continue;
      matches = true;
      if (of_input[index] == nullptr) of_input[index] = &shape;
    }
    if (matches) return;
    std::vector<std::string> known(symbols_.begin(), symbols_.end());
    for (const InputSpec& spec : specs_) known.push_back(spec.name);
    throw bad_shape("", concat("the model has no input ", symbols_.empty() ? "" : "or size ", quote(glob)),
                    suggest(glob, known));
  }

  const std::vector<InputSpec>& specs_;
  std::set<std::string> symbols_;
};

}  // namespace

std::optional<TensorType> fixed_type(const InputSpec& spec) {
  if (!spec.has_rank) return std::nullopt;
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
  throw bad_shape("", concat("the model has no input ", quote(name)), suggest(name, names));
}

void check_shape(const InputSpec& spec, const Shape& shape) {
  const auto where = [&] { return concat("input ", quote(spec.name)); };
  const auto fits = [](const Dim& dim, std::int64_t size) { return dim.size < 0 || dim.size == size; };
  if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }) ||
      (spec.has_rank && !std::ranges::equal(spec.dims, shape, fits))) {
    throw bad_shape(where(), concat("its shape is ", shape, ", but the model takes ", spec),
                    "give a tensor of that shape");
  }
  located(where, [&] { limits::rank.require(shape.size()); });
}

std::optional<std::string> two_sizes_for_one_name(std::span<const InputSpec> specs, std::span<const Tensor> inputs) {
  std::map<std::string_view, std::pair<std::int64_t, std::string_view>> firsts;
  for (std::size_t index = 0; index < specs.size(); ++index) {
    const InputSpec& spec = specs[index];
    for (std::size_t axis = 0; axis < spec.dims.size(); ++axis) {
      const Dim& dim = spec.dims[axis];
      if (dim.size >= 0 || dim.symbol.empty()) continue;
      const std::int64_t size = inputs[index].shape()[axis];
      const auto [first_size, first_input] = firsts.try_emplace(dim.symbol, size, spec.name).first->second;
      if (size == first_size) continue;
      return concat(quote(dim.symbol), " is ", first_size, " in input ", quote(first_input), " but ", size, " in ",
                    quote(spec.name));
    }
  }
  return std::nullopt;
}

std::vector<InputSpec> fix_sizes(std::vector<InputSpec> specs, const Shapes& shapes) {
  if (shapes.empty()) return specs;
  ShapeRules rules(specs, shapes);
  for (std::size_t index = 0; index < specs.size(); ++index) {
    if (rules.of_input[index] == nullptr) continue;
    InputSpec& spec = specs[index];
    const Shape& shape = *rules.of_input[index];
    check_shape(spec, shape);
    spec.has_rank = true;
    spec.dims.resize(shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (spec.dims[axis].size < 0) rules.sizes.try_emplace(spec.dims[axis].symbol, shape[axis]);
      spec.dims[axis] = {.size = shape[axis]};
    }
  }
  rules.sizes.erase("");
  for (InputSpec& spec : specs) {
    for (Dim& dim : spec.dims) {
      if (dim.size < 0 && rules.sizes.contains(dim.symbol)) dim = {.size = rules.sizes.at(dim.symbol)};
    }
  }
  return specs;
}

std::string shape_options_for(const std::vector<InputSpec>& specs) {
  constexpr std::size_t most_named = 6;
  constexpr int usual_size = 128;
  std::vector<std::string> options;
  const auto add = [&](const std::string& name, const std::string& sizes) {
    const std::string option = concat("--shape ", printable(name), '=', sizes);
    if (options.size() < most_named && std::ranges::count(options, option) == 0) options.push_back(option);
  };
  std::set<std::string> named;
  for (const InputSpec& spec : specs) {
    std::vector<std::string> sizes;
    for (const Dim& dim : spec.dims) sizes.push_back(concat(dim.size >= 0 ? dim.size : sizes.empty() ? 1 : usual_size));
    if (!spec.has_rank || std::ranges::count(spec.dims, Dim()) > 0) {
      add(spec.name, spec.has_rank ? join(sizes, "x") : concat("1x", usual_size));
      continue;
    }
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const Dim& dim = spec.dims[axis];
      if (dim.size < 0 && named.insert(dim.symbol).second) add(dim.symbol, sizes[axis]);
    }
  }
  return join(options, " ");
}

}  // namespace tandem
