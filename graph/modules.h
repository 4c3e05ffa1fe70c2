// The paths of the modules that nodes came from, such as "encoder.layers.3.attention".
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tandem {

// What a node's name says before its last part: "/layer1/layer1.0/conv1/Conv" and "layer1.0.conv1.Conv" both give
// "layer1.0.conv1".
std::string module_in_name(std::string_view name);

// The parts of a path, outermost first. Those beyond a depth that no real model has are left out.
std::vector<std::string_view> parts_of_module(std::string_view path);

}  // namespace tandem
