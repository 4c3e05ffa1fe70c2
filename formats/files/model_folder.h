// Keeps the files that a model names within the model's folder.
#pragma once

#include <string>

namespace tandem {

// The path of a file that a model names, which need not exist. Throws unless it is within the model's folder, also once
// links are followed. In a download cache the model is a link too, so the folder that it leads to counts as well.
std::string path_beside(const std::string& model_path, const std::string& name);

}  // namespace tandem
