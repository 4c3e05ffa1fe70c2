cmake_minimum_required(VERSION 3.25)
project(tandem VERSION 0.1.0 LANGUAGES CXX)

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# One library per floor, so that a floor and its tests link without the floors above it.
tandem_add_floor(base LINKS Threads::Threads)
tandem_add_floor(graph USES base)
tandem_add_floor(formats USES graph LINKS nlohmann_json::nlohmann_json EXCLUDE "^formats/onnx/")
tandem_add_floor(planner USES graph)
tandem_add_floor(kernels USES graph LINKS tandem_onednn hwy::hwy Threads::Threads ${CMAKE_DL_LIBS}
  EXCLUDE "^kernels/cuda/nvidia/")
tandem_add_floor(report USES planner LINKS nlohmann_json::nlohmann_json)
tandem_add_floor(runtime USES formats planner kernels report LINKS Threads::Threads)
target_compile_definitions(tandem_runtime PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
target_include_directories(tandem_runtime SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}")
target_include_directories(tandem_formats SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
add_library(tandem::tandem ALIAS tandem_runtime)

include(cmake/cuda.cmake)

file(GLOB page_files CONFIGURE_DEPENDS report/page/*)
set(page_source "${PROJECT_BINARY_DIR}/empty_page.cpp")
add_custom_command(OUTPUT "${page_source}" DEPENDS ${page_files} cmake/page.cmake VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/report/page" "-DOUTPUT=${page_source}"
          -P "${PROJECT_SOURCE_DIR}/cmake/page.cmake")
target_sources(tandem_report PRIVATE "${page_source}")

# Saved packs serve only the build that made them, which is known by all that could change a packed weight.
file(GLOB_RECURSE library_files CONFIGURE_DEPENDS
  base/* formats/* graph/* include/* kernels/* planner/* runtime/* cmake/*.cmake)
list(APPEND library_files "${PROJECT_SOURCE_DIR}/CMakeLists.txt")
string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
string(SHA256 toolchain "${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} \
  ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}} ${dnnl_VERSION} ${hwy_VERSION}")
string(JOIN "\n" build_inputs ${toolchain} ${library_files})
set(id_stem "${PROJECT_BINARY_DIR}/build_id")
file(CONFIGURE OUTPUT "${id_stem}.txt" CONTENT "@build_inputs@\n" @ONLY)
add_custom_command(OUTPUT "${id_stem}.cpp" DEPENDS ${library_files} "${id_stem}.txt" VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DINPUTS=${id_stem}.txt" "-DOUTPUT=${id_stem}.cpp"
          -P "${PROJECT_SOURCE_DIR}/cmake/build_id.cmake")
target_sources(tandem_runtime PRIVATE "${id_stem}.cpp")

if(TANDEM_ONNX)
  tandem_glob(onnx_sources formats/onnx)
  target_sources(tandem_formats PRIVATE ${onnx_sources})
  tandem_compile_by_folder(tandem_formats)
  target_link_libraries(tandem_formats PRIVATE tandem_libonnx)
endif()

# The CPU kernels' loops rely on the vectoriser. Results stay IEEE, and the code runs on any CPU of the architecture.
target_compile_options(tandem_kernels PRIVATE -fopenmp-simd
  "$<$<CONFIG:Release,RelWithDebInfo>:-O3;-fno-math-errno;-fno-trapping-math>")
# Highway is too slow to test without optimisation. Checks on its unrolled vectors take minutes to compile, so ASan watches
# only the tensors' memory there.
set(simd_options -O2)
if(TANDEM_SANITIZE MATCHES "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND simd_options -fno-sanitize=undefined -fno-sanitize-address-use-after-scope --param=asan-stack=0)
endif()
set_source_files_properties(kernels/cpu/simd/routines.cpp kernels/cpu/simd/quantized.cpp PROPERTIES COMPILE_OPTIONS "${simd_options}")
# xxHash does not compile under -Og.
set_source_files_properties(formats/digest.cpp PROPERTIES COMPILE_OPTIONS -O2)

tandem_glob(cli_sources cli)
add_executable(tandem ${cli_sources})
tandem_compile_by_folder(tandem)
target_compile_definitions(tandem PRIVATE TANDEM_VERSION="${PROJECT_VERSION}")
target_link_libraries(tandem PRIVATE tandem_internal tandem::tandem tandem_cli11 tandem_mimalloc nlohmann_json::nlohmann_json)

# Examples see only the public headers.
add_custom_target(examples)
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.cpp)
foreach(source IN LISTS example_sources)
  cmake_path(GET source STEM name)
  add_executable(${name} "${source}")
  target_link_libraries(${name} PRIVATE tandem::tandem tandem_warnings)
  add_dependencies(examples ${name})
endforeach()
add_subdirectory(examples/server)

# Programs for the benchmarks: they put the planner's searches to other people's problems, and a pool under load.
tandem_glob(bench_sources bench)
foreach(source IN LISTS bench_sources)
  cmake_path(GET source STEM name)
  add_executable(bench_${name} "${source}")
  target_link_libraries(bench_${name} PRIVATE tandem_internal tandem_runtime nlohmann_json::nlohmann_json)
  target_include_directories(bench_${name} SYSTEM PRIVATE "${DLPACK_INCLUDE_DIR}")
  if(NOT SKBUILD)
    add_dependencies(tandem bench_${name})
  endif()
endforeach()

option(TANDEM_PYTHON "Build the Python package (needs nanobind)" OFF)
if(TANDEM_PYTHON)
  include(cmake/python.cmake)
endif()

include(cmake/package.cmake)

if(TANDEM_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
