// Runs a model twice through the C++ or the C API, with every input and output taken by its name. For bench/scaling.py,
// whose models take rows of 16 floats.

#include <tandem/c_api.h>
#include <tandem/tandem.h>

#include <iostream>
#include <stdexcept>

namespace {

constexpr int runs = 2;

void run_in_cpp(const char* path, const tandem::Tensor& row) {
  const tandem::Model model = tandem::Model::load(path);
  std::map<std::string, tandem::Tensor> inputs;
  for (const tandem::InputSpec& spec : model.inputs()) inputs[spec.name] = row;
  tandem::SessionPool pool(model);
  for (int run = 0; run < runs; ++run) pool.run(inputs);
}

void check(tandem_status status) {
  if (status != TANDEM_OK) throw std::runtime_error(tandem_last_error());
}

void run_in_c(const char* path, const tandem::Tensor& row) {
  tandem::Shape shape = row.shape();
  const DLTensor input{
      .data = row.data(), .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape.data()};
  tandem_model* model = nullptr;
  tandem_request* request = nullptr;
  tandem_session* session = nullptr;
  check(tandem_model_load(path, nullptr, &model));
  check(tandem_request_create(model, &request));
  check(tandem_session_create(model, &session));
  for (int run = 0; run < runs; ++run) {
    for (std::size_t index = 0; const tandem_spec* spec = tandem_model_input(model, index); ++index) {
      check(tandem_request_bind_input(request, spec->name, &input));
    }
    check(tandem_session_run(session, request));
    for (std::size_t index = 0; const tandem_spec* spec = tandem_model_output(model, index); ++index) {
      DLTensor output;
      check(tandem_request_output(request, spec->name, &output));
    }
  }
  tandem_session_destroy(session);
  tandem_request_destroy(request);
  tandem_model_destroy(model);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: bench_by_name cpp|c MODEL\n";
    return 2;
  }
  try {
    const auto run = std::string_view(argv[1]) == "c" ? run_in_c : run_in_cpp;
    run(argv[2], tandem::Tensor::of({1, 16}, std::vector<float>(16)));
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
