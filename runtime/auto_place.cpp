#include "runtime/auto_place.h"

namespace tandem {

Choices choose_placement(const Graph& /*graph*/, const Options& /*options*/) {
  throw Error({.code = ErrorCode::unsupported, .cause = "there is no search for a placement", .mend = "pin the nodes"});
}

}  // namespace tandem
