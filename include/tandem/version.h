// The release of the library.
#pragma once

#include <tandem/export.h>

namespace tandem {

// Of the library that is loaded, such as "0.1.0".
TANDEM_API const char* version();

}  // namespace tandem
