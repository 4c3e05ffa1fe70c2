#include "tests/cudnn/networks.h"

#include <cstdlib>

#include "base/text.h"

namespace tandem::test {
namespace {

struct Image {
  std::string name;
  std::int64_t channels = 0;
};

class Network {
 public:
  explicit Network(std::int64_t batch) {
    file_.inputs = {{input.name, DType::float32, {{batch}, {input.channels}, {224}, {224}}}};
    file_.constants = {{"zero", Tensor::of<float>({}, {0})}, {"six", Tensor::of<float>({}, {6})}};
  }

  Image add(const std::string& op, const Image& x, std::vector<std::string> others = {}, Attributes attrs = {}) {
    others.insert(others.begin(), x.name);
    file_.nodes.push_back({concat(op, file_.nodes.size()), op, std::move(others), std::move(attrs)});
    return {file_.nodes.back().name, x.channels};
  }

  // With its BatchNormalization.
  Image conv(const Image& x, std::int64_t filters, std::int64_t size, std::int64_t stride = 1,
             std::int64_t groups = 1) {
    Image y = add("Conv", x, {zeros({filters, x.channels / groups, size, size})},
                  {{"strides", Ints(2, stride)}, {"pads", Ints(4, size / 2)}, {"group", groups}});
    y.channels = filters;
    return add("BatchNormalization", y, std::vector(4, zeros({filters})));
  }

  Image relu(const Image& x) { return add("Relu", x); }
  Image relu6(const Image& x) { return add("Clip", x, {"zero", "six"}); }

  GraphBuilder finish(const Image& y) {
    file_.outputs = {y.name};
    return file_;
  }

  const Image input{"x", 3};

 private:
  std::string zeros(const Shape& shape) {
    const TensorType type{DType::float32, shape};
    const std::shared_ptr<void> memory(std::calloc(type.bytes(), 1), std::free);
    return file_.constants.emplace_back(concat("w", file_.constants.size()), Tensor(type, memory.get(), memory)).first;
  }

  GraphBuilder file_;
};

}  // namespace

GraphBuilder resnet50(std::int64_t batch) {
  Network net(batch);
  Image x = net.add("MaxPool", net.relu(net.conv(net.input, 64, 7, 2)), {},
                    {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints(4, 1)}});
  for (const std::int64_t width : {64, 128, 256, 512}) {
    for (const bool first : {true, false}) {
      const std::int64_t stride = first && width > 64 ? 2 : 1;
      const Image y = net.conv(net.relu(net.conv(net.relu(net.conv(x, width, 1)), width, 3, stride)), 4 * width, 1);
      x = net.relu(net.add("Add", y, {first ? net.conv(x, 4 * width, 1, stride).name : x.name}));
    }
  }
  return net.finish(x);
}

GraphBuilder mobilenet_v2(std::int64_t batch) {
  struct Stage {
    std::int64_t expansion, channels, blocks, stride;
  };
  Network net(batch);
  Image x = net.relu6(net.conv(net.input, 32, 3, 2));
  for (const Stage& stage : std::vector<Stage>{
           {1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}}) {
    for (std::int64_t block = 0; block < std::min<std::int64_t>(stage.blocks, 2); ++block) {
      Image y = stage.expansion == 1 ? x : net.relu6(net.conv(x, stage.expansion * x.channels, 1));
      y = net.conv(net.relu6(net.conv(y, y.channels, 3, block == 0 ? stage.stride : 1, y.channels)), stage.channels, 1);
      x = block == 0 ? y : net.add("Add", y, {x.name});
    }
  }
  return net.finish(net.relu6(net.conv(x, 1280, 1)));
}

}  // namespace tandem::test
