// Classifies handwritten digits with a network whose file pins its residual block to the GPU.
//
//   digits examples/digits

#include <tandem/tandem.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <string>

namespace {

bool has_gpu() {
  return std::ranges::any_of(tandem::list_devices(), [](const tandem::DeviceStatus& status) {
    return status.available && status.device.type == tandem::DeviceType::cuda;
  });
}

void print_predictions(const tandem::Tensor& probabilities, const tandem::Tensor& labels) {
  const auto samples = probabilities.shape()[0];
  const auto classes = probabilities.shape()[1];
  if (labels.count() != samples) throw tandem::Error({.where = "labels.npy", .cause = "each image needs one label"});

  int right = 0;
  std::puts("true  predicted  confidence");
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    const auto scores = probabilities.values<float>().subspan(sample * classes, classes);
    const auto predicted = std::ranges::max_element(scores) - scores.begin();
    const auto label = labels.values<std::int64_t>()[sample];
    std::printf("%4ld  %9td  %9.1f%%\n", label, predicted, 100 * scores[predicted]);
    right += predicted == label ? 1 : 0;
  }
  std::printf("%d of %ld held-out digits are right.\n", right, samples);
}

void classify(const std::string& folder) {
  tandem::Options options;
  if (!has_gpu()) {
    std::puts("There is no GPU to use, so the simulated accelerator takes its place.\n");
    options.remap = {tandem::Remap::parse("cuda=sim")};
  }
  const auto model = tandem::Model::load(folder + "/model.json", options);
  tandem::Session session(model);
  const auto outputs = session.run({{"images", tandem::load_tensor(folder + "/images.npy")}});

  print_predictions(outputs[0], tandem::load_tensor(folder + "/labels.npy"));
  std::printf("\n%s", tandem::to_text(model.plan()).c_str());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    classify(argc > 1 ? argv[1] : "examples/digits");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
