# tests/fuzz: the seeded tests of the parsers, and the same parsers under libFuzzer, for `make fuzz`.

tandem_glob(fuzz_sources tests/fuzz)
list(FILTER fuzz_sources EXCLUDE REGEX "(_test|/fuzzer|/small_memory)\\.cpp$")
tandem_glob(worked_cases tests/conformance)
list(FILTER worked_cases INCLUDE REGEX "_cases\\.cpp$")
add_library(tandem_fuzzing OBJECT ${fuzz_sources} ${worked_cases})
tandem_compile_by_folder(tandem_fuzzing)
target_link_libraries(tandem_fuzzing PUBLIC tandem_test_support PRIVATE tandem_libonnx)
target_compile_definitions(tandem_fuzzing PRIVATE TANDEM_ONNX_TESTS="${TANDEM_ONNX_TESTS}")
target_compile_options(tandem_fuzzing PRIVATE -O0)

add_executable(test_fuzz tests/fuzz/faults_test.cpp tests/fuzz/parsers_test.cpp tests/fuzz/small_memory.cpp)
tandem_compile_by_folder(test_fuzz)
target_link_libraries(test_fuzz PRIVATE tandem_fuzzing Catch2::Catch2WithMain)
target_compile_options(test_fuzz PRIVATE -O0)
add_test(NAME test_fuzz COMMAND test_fuzz)

# Every configuration has this target, so that clang-tidy checks it. It links only with libFuzzer.
add_executable(fuzzer EXCLUDE_FROM_ALL tests/fuzz/fuzzer.cpp)
target_link_libraries(fuzzer PRIVATE tandem_fuzzing)

if(TANDEM_SANITIZE MATCHES "fuzzer")
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # One campaign reports all the undefined behaviour that it meets. The checks that are left out are dear, and ASan sees
  # their faults. The macro scales down base/limits.h.
  foreach(floor base graph formats planner kernels report runtime)
    target_compile_options(tandem_${floor} PRIVATE
      -fsanitize-recover=undefined -fno-sanitize=null,object-size,vptr,function)
    target_compile_definitions(tandem_${floor} PUBLIC FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
  endforeach()
  # Only the product's coverage guides the search, and Highway's loops would take minutes to instrument.
  foreach(target fuzzer test_fuzz tandem_fuzzing tandem_test_support)
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
  endforeach()
  target_compile_options(tandem_fuzzing PRIVATE -O1)
  target_compile_options(tandem_kernels PRIVATE -Wno-pass-failed)  # Instrumented loops cannot be vectorised.
  set_property(SOURCE kernels/cpu/simd/routines.cpp kernels/cpu/simd/quantized.cpp APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()
