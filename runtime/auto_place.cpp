#include "runtime/auto_place.h"

namespace tandem {

Choices choose_placement(const Graph& /*graph*/, const Options& /*options*/, std::vector<std::string>* /*notes*/) {
  throw Error({.code = ErrorCode::unsupported, .cause = "there is no search for a placement", .mend = "pin the nodes"});
}

std::vector<std::string> placement_warnings(const Compiler& /*compiler*/, const Shapes& /*shapes*/) { return {}; }

}  // namespace tandem
