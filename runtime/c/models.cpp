// Options, and loading and describing a model.

#include "formats/option_text.h"
#include "runtime/c/boundary.h"
#include "runtime/c/dl_tensor.h"
#include "runtime/c/handles.h"

using namespace tandem;
using namespace tandem::c;

namespace {

Options or_defaults(const tandem_options* options) { return options != nullptr ? options->options : Options{}; }

std::string_view bytes_at(const void* start, std::size_t count, const char* name) {
  return {required(static_cast<const char*>(start), count, name).data(), count};
}

}  // namespace

tandem_model::tandem_model(Model loaded) : model(std::move(loaded)) {
  for (const InputSpec& spec : model.inputs())
    inputs.push_back(describe(spec.name, spec.dtype, spec.has_rank ? &spec.dims : nullptr));
  for (const OutputSpec& spec : model.outputs()) {
    outputs.push_back(describe(spec.name, spec.dtype, spec.dims ? &*spec.dims : nullptr));
  }
}

tandem_spec tandem_model::describe(const std::string& name, std::optional<DType> dtype, const std::vector<Dim>* dims) {
  const DLDataType known = dtype ? to_dl(*dtype) : DLDataType{};
  if (dims == nullptr) return {.name = name.c_str(), .dtype = known, .ndim = -1};
  Shape& shape = shapes_.emplace_back();
  std::vector<const char*>& symbols = symbols_.emplace_back();
  for (const Dim& dim : *dims) {
    shape.push_back(std::max<std::int64_t>(dim.size, -1));
    symbols.push_back(dim.symbol.c_str());
  }
  return {name.c_str(), known, static_cast<std::int32_t>(shape.size()), shape.data(), symbols.data()};
}

tandem_status tandem_options_create(tandem_options** out) {
  return created(out, [] { return new tandem_options; });
}

void tandem_options_destroy(tandem_options* options) { delete options; }

tandem_status tandem_options_set(tandem_options* options, const char* name, const char* value) {
  return guarded([&] {
    required(name, "name");
    located([&] { return concat("option ", quote(name)); },
            [&] { set_option(required(options, "options")->options, name, required(value, "value")); });
  });
}

tandem_status tandem_model_load(const char* path, const tandem_options* options, tandem_model** out) {
  return created(out, [&] { return new tandem_model(Model::load(required(path, "path"), or_defaults(options))); });
}

tandem_status tandem_model_load_memory(const void* model, size_t model_bytes, const void* weights, size_t weight_bytes,
                                       const tandem_options* options, tandem_model** out) {
  return created(out, [&] {
    return new tandem_model(Model::from_memory(bytes_at(model, model_bytes, "model"),
                                               bytes_at(weights, weight_bytes, "weights"), or_defaults(options)));
  });
}

void tandem_model_destroy(tandem_model* model) { delete model; }

const tandem_spec* tandem_model_input(const tandem_model* model, size_t index) {
  return model != nullptr ? item_or_null(model->inputs, index) : nullptr;
}

const tandem_spec* tandem_model_output(const tandem_model* model, size_t index) {
  return model != nullptr ? item_or_null(model->outputs, index) : nullptr;
}

const char* tandem_model_note(const tandem_model* model, size_t index) {
  const std::string* note = model != nullptr ? item_or_null(model->model.notes(), index) : nullptr;
  return note != nullptr ? note->c_str() : nullptr;
}
