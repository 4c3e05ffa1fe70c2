# Finds the libraries that Tandem uses. Nothing is downloaded here.

find_package(Threads REQUIRED)
find_package(dnnl 3 REQUIRED CONFIG)
find_package(hwy 1.3 REQUIRED CONFIG)
find_package(nlohmann_json 3.11 REQUIRED CONFIG)
find_package(CLI11 2.3 REQUIRED CONFIG)
find_package(ONNX QUIET CONFIG)
find_package(mimalloc 3 QUIET CONFIG)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)  # Version 1 or later, whose CMake package still says 0.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)  # Version 0.8 or later. Only the header is used.

option(TANDEM_TESTS "Build the tests (needs Catch2 3)" ${PROJECT_IS_TOP_LEVEL})
option(TANDEM_ONNX "Load ONNX files (needs libonnx)" ${ONNX_FOUND})
message(STATUS "ONNX loader: ${TANDEM_ONNX}")

# A oneDNN that was built for a thread pool runs on Tandem's. Distributions build it for OpenMP.
add_library(tandem_onednn INTERFACE)
target_link_libraries(tandem_onednn INTERFACE DNNL::dnnl)
if(DNNL_CPU_RUNTIME STREQUAL "OMP")
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  target_link_libraries(tandem_onednn INTERFACE OpenMP::OpenMP_CXX)
elseif(NOT DNNL_CPU_RUNTIME STREQUAL "THREADPOOL")
  message(WARNING "This oneDNN runs on ${DNNL_CPU_RUNTIME}, so its kernels will ignore Tandem's thread count.")
endif()

add_library(tandem_libonnx INTERFACE)
if(TANDEM_ONNX)
  find_package(ONNX REQUIRED CONFIG)
  target_link_libraries(tandem_libonnx INTERFACE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
  target_compile_definitions(tandem_libonnx INTERFACE TANDEM_WITH_ONNX)
endif()

# Sanitizers bring an allocator of their own.
add_library(tandem_mimalloc INTERFACE)
if(mimalloc_FOUND AND NOT TANDEM_SANITIZE)
  target_link_libraries(tandem_mimalloc INTERFACE mimalloc)
  target_compile_definitions(tandem_mimalloc INTERFACE TANDEM_WITH_MIMALLOC)
endif()

# CLI11 is slow to compile, so a header-only installation is compiled once, and without optimisation.
get_target_property(cli11_type CLI11::CLI11 TYPE)
get_target_property(cli11_include CLI11::CLI11 INTERFACE_INCLUDE_DIRECTORIES)
list(GET cli11_include 0 cli11_include)
file(GLOB cli11_bodies RELATIVE "${cli11_include}" "${cli11_include}/CLI/impl/*_inl.hpp")
if(cli11_type STREQUAL "INTERFACE_LIBRARY" AND cli11_bodies)
  list(TRANSFORM cli11_bodies REPLACE "(.+)" "#include <\\1>\n")
  string(JOIN "" cli11_source ${cli11_bodies})
  file(CONFIGURE OUTPUT cli11.cpp CONTENT "${cli11_source}")
  add_library(tandem_cli11 STATIC EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/cli11.cpp")
  target_compile_definitions(tandem_cli11 PUBLIC CLI11_COMPILE)
  target_compile_options(tandem_cli11 PRIVATE -O0)
  target_link_libraries(tandem_cli11 PUBLIC CLI11::CLI11)
else()
  add_library(tandem_cli11 INTERFACE)
  target_link_libraries(tandem_cli11 INTERFACE CLI11::CLI11)
endif()
