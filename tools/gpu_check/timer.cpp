// gpu_timer MODEL PRECISION FOLDER keeps a model loaded on cuda:0, so that its rounds can alternate with PyTorch's.
//
// It reads FOLDER/input.npy, writes FOLDER/plan.json, and prints the milliseconds that loading took. Each line of its
// input then says where the tensors lie and how many runs to make: "host 30" or "device 30". For each, it writes the
// last result to FOLDER/output.npy and prints the median milliseconds.

#include <cuda_runtime_api.h>
#include <tandem/tandem.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <stdexcept>

namespace {

using namespace tandem;

constexpr DeviceId gpu{DeviceType::cuda, 0};

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

Tensor on_gpu(const TensorType& type) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, type.bytes()));
  return {type, memory, std::shared_ptr<void>(memory, cudaFree), gpu};
}

template <class Work>
double milliseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median_run(Session& session, const Tensor& input, Tensor& output, std::size_t runs) {
  std::vector<double> times(runs);
  for (double& time : times) time = milliseconds_of([&] { session.run({&input, 1}, {&output, 1}); });
  std::ranges::sort(times);
  return times.at(runs / 2);
}

void serve(const std::string& path, Precision precision, const std::string& folder) {
  const Tensor input = load_tensor(folder + "/input.npy");
  const Options options{.device = gpu, .shapes = {{"input", input.shape()}}, .precision = precision};
  std::optional<Model> model;
  const double load_time = milliseconds_of([&] { model = Model::load(path, options); });
  std::ofstream(folder + "/plan.json") << to_json(model.value().plan());

  Session session(model.value());
  Tensor output;
  median_run(session, input, output, 1);
  const Tensor gpu_input = on_gpu(input.type());
  Tensor gpu_output = on_gpu(output.type());
  check(cudaMemcpy(gpu_input.data(), input.data(), input.bytes(), cudaMemcpyHostToDevice));
  median_run(session, gpu_input, gpu_output, 1);
  std::cout << load_time << '\n';

  std::string place;
  std::size_t runs = 0;
  while (std::cin >> place >> runs) {  // Reading flushes the last answer.
    // So that an earlier result cannot pass for this one.
    std::fill_n(output.data(), output.bytes(), std::byte{});
    check(cudaMemsetAsync(gpu_output.data(), 0, gpu_output.bytes(), nullptr));
    check(cudaStreamSynchronize(nullptr));
    const bool stays = place == "device";
    const double time = median_run(session, stays ? gpu_input : input, stays ? gpu_output : output, runs);
    if (stays) check(cudaMemcpy(output.data(), gpu_output.data(), output.bytes(), cudaMemcpyDeviceToHost));
    save_tensor(folder + "/output.npy", output);
    std::cout << time << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, Precision> precisions = {
      {"fp32", Precision::fp32}, {"tf32", Precision::tf32}, {"fp16", Precision::fp16}};
  if (argc != 4 || !precisions.contains(argv[2])) throw std::runtime_error("give MODEL fp32|tf32|fp16 FOLDER");
  serve(argv[1], precisions.at(argv[2]), argv[3]);
} catch (const std::exception& error) {
  std::cerr << "gpu_timer: " << error.what() << '\n';
  return 1;
}
