#include "formats/files/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

void refuse_escaping_link(const fs::path& model_path, const fs::path& path) {
  std::error_code failure;
  const fs::path target = fs::canonical(path, failure);
  if (failure && !fs::exists(path, failure)) return;  // Whoever opens it will say why that fails.
  const fs::path model = fs::absolute(model_path, failure);
  for (const fs::path& home :
       {fs::canonical(model.parent_path(), failure), fs::canonical(model, failure).parent_path()}) {
    if (!home.empty() && std::ranges::mismatch(home, target).in1 == home.end()) return;
  }
  throw Error(
      {.cause = concat(quote(path.string()), " is a link to ", quote(target.string()), ", outside the model's folder"),
       .mend = "put the file itself beside the model"});
}

}  // namespace

std::string path_beside(const std::string& model_path, const std::string& name) {
  const fs::path relative(name);
  const bool climbs = std::find(relative.begin(), relative.end(), "..") != relative.end();
  if (name.empty() || name.find('\0') != std::string::npos || relative.is_absolute() || climbs) {
    throw Error({.cause = concat(quote(name), " does not name a file within the model's folder"),
                 .mend = "put the file beside the model, and give a relative path without \"..\""});
  }
  const fs::path path = fs::path(model_path).parent_path() / relative;
  refuse_escaping_link(model_path, path);
  return path;
}

}  // namespace tandem
