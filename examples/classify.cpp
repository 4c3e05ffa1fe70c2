// Names what a photograph shows, with a network that was trained on ImageNet. `make classify` fetches ResNet-50.
//
//   classify MODEL.onnx LABELS.txt PHOTO.ppm [DEVICE]

#include <tandem/tandem.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <exception>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <vector>

namespace {

constexpr long side = 224;

struct Photo {
  long width = 0;
  long height = 0;
  std::vector<unsigned char> rgb;
};

Photo read_ppm(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const auto next_number = [&] {
    int number = 0;
    for (std::string comment; (file >> std::ws).peek() == '#';) std::getline(file, comment);
    file >> number;
    return number;
  };
  std::string magic;
  file >> magic;
  Photo photo{next_number(), next_number(), {}};
  if (magic == "P6" && next_number() == 255) photo.rgb.assign(std::istreambuf_iterator(file.ignore()), {});
  if (std::min(photo.width, photo.height) < 1 || std::ssize(photo.rgb) / 3 < photo.width * photo.height) {
    throw tandem::Error({.where = path, .cause = "cannot read it as an 8-bit binary PPM", .mend = "save it as one"});
  }
  return photo;
}

// Scales the middle square by averaging, and normalises each channel as in training.
tandem::Tensor to_input(const Photo& photo) {
  constexpr std::array mean{0.485F, 0.456F, 0.406F};
  constexpr std::array deviation{0.229F, 0.224F, 0.225F};
  const long square = std::min(photo.width, photo.height);
  const long cell = std::max(square / side, 1L);
  tandem::Tensor input({tandem::DType::float32, {1, 3, side, side}});
  const auto values = input.values<float>();
  for (long index = 0; index < std::ssize(values); ++index) {
    const long channel = index / (side * side);
    const long top = (photo.height - square) / 2 + index / side % side * square / side;
    const long left = (photo.width - square) / 2 + index % side * square / side;
    long sum = 0;
    for (long y = top; y < top + cell; ++y) {
      for (long x = left; x < left + cell; ++x) sum += photo.rgb[(y * photo.width + x) * 3 + channel];
    }
    const float brightness = static_cast<float>(sum) / static_cast<float>(255 * cell * cell);
    values[index] = (brightness - mean[channel]) / deviation[channel];
  }
  return input;
}

void print_best(const tandem::Tensor& output, const std::string& labels_path) {
  std::ifstream labels(labels_path);
  std::vector<std::pair<double, std::string>> classes;
  double total = 0;
  for (const double score : output.values<float>()) {
    total += classes.emplace_back(std::exp(score), "").first;
    if (std::getline(labels, classes.back().second)) continue;
    throw tandem::Error(
        {.where = labels_path, .cause = "cannot read a label for each class", .mend = "give one a line"});
  }
  std::ranges::sort(classes, std::greater());
  classes.resize(std::min<std::size_t>(classes.size(), 5));
  for (const auto& [weight, label] : classes) std::printf("%5.1f%%  %s\n", 100 * weight / total, label.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    std::fputs("usage: classify MODEL.onnx LABELS.txt PHOTO.ppm [DEVICE]\n", stderr);
    return 2;
  }
  try {
    const auto model = tandem::Model::load(argv[1], {.device = tandem::DeviceId::parse(argc == 5 ? argv[4] : "cpu")});
    tandem::Session session(model);
    const auto outputs = session.run({{model.inputs().at(0).name, to_input(read_ppm(argv[3]))}});
    print_best(outputs.at(0), argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
