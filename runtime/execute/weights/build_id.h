// Tells builds of the library apart.
#pragma once

namespace tandem {

// A hash of the library's sources and its toolchain, which cmake/build_id.cmake makes. The program, the shared library
// and the Python package of one build have the same.
const char* build_id();

}  // namespace tandem
