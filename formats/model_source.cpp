#include "formats/model_source.h"

#include "base/text.h"

namespace tandem {

std::string ModelSource::name() const { return memory ? "the model in memory" : printable(path); }

std::string_view ModelSource::weights_for(const std::string& named) const {
  if (memory && !memory->weights.empty()) return memory->weights;
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = concat("its weights are in ", quote(named), ", and none were given"),
               .mend = "give the bytes of that file as the weights"});
}

std::shared_ptr<const Operator> ModelSource::find_custom(const std::string& op) const {
  const auto found = operators.find(op);
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace tandem
