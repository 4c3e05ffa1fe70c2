# Lets what make's toolchain builds run on the system's libstdc++, from GCC 12 on.
# A process must have one libstdc++, and it has often loaded the system's before Tandem, so we cannot bring a newer one.

# The compiler's -lstdc++ finds this script first: what the oldest library lacks comes from the compiler's archive.
set(baseline "${TANDEM_DEPS}/baseline/lib/libstdc++.so.6")
execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.a
  OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(CONFIGURE OUTPUT package/link/libstdc++.so CONTENT [[
/* <iostream> names this and never calls it. The archive's would bring a second std::cout. */
HIDDEN(_ZSt21ios_base_library_initv = 0);
INPUT("@baseline@" "@archive@")
]])

function(tandem_link_portably target)
  target_link_options(${target} PRIVATE
    "-L${PROJECT_BINARY_DIR}/package/link" "LINKER:--exclude-libs,libstdc++.a,--allow-shlib-undefined,--as-needed")
endfunction()

if(TANDEM_CUDA)
  tandem_link_portably(tandem_cuda)
endif()

# The shipped oneDNN asks this library for libstdc++'s versions, so it names them all. It leaves the rest to the real one.
set(versions "GLIBCXX_3.4 {};\nCXXABI_1.3 {};\nCXXABI_1.3.15 { global: __cxa_call_terminate; local: *; };\n")
foreach(minor RANGE 1 30)
  string(APPEND versions "GLIBCXX_3.4.${minor} {};\n")
endforeach()
foreach(minor RANGE 1 13)
  string(APPEND versions "CXXABI_1.3.${minor} {};\n")
endforeach()
file(CONFIGURE OUTPUT package/versions.map CONTENT "${versions}")
add_library(tandem_cxx SHARED cmake/package/old_libstdcxx.cpp)
set_target_properties(tandem_cxx PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/package")
target_link_options(tandem_cxx PRIVATE "LINKER:--version-script=${PROJECT_BINARY_DIR}/package/versions.map")
tandem_link_portably(tandem_cxx)
add_dependencies(tandem tandem_cxx)

# Installs the toolchain's libraries that `files` need into `private`, and their notices into `licenses`.
# In `files`, each installed file is followed by the library path that it is to have. The rest goes to install().
function(tandem_install_bundle files private licenses)
  install(TARGETS tandem_cxx DESTINATION "${private}" ${ARGN})
  list(APPEND files "${private}/$<TARGET_FILE_NAME:tandem_cxx>" "$ORIGIN")
  install(CODE "set(files [[${files}]])\nset(private [[${private}]])\nset(deps [[${TANDEM_DEPS}]])" ${ARGN})
  install(SCRIPT cmake/package/bundle.cmake ${ARGN})

  # The linker's package is the one that holds the text of the GPL, which GCC's runtime libraries are under.
  set(notices "${TANDEM_DEPS}/build/notices")
  file(GLOB gpl "${notices}/ld_impl_*/COPYING3")
  install(FILES ${gpl} DESTINATION "${licenses}/libstdcxx" ${ARGN})
  set(packages onednn libhwy mimalloc libstdcxx nlohmann_json cli11 dlpack xxhash)
  if(TANDEM_ONNX)
    list(APPEND packages libonnx libprotobuf libabseil libzlib)
  endif()
  list(TRANSFORM packages PREPEND "${notices}/")
  install(DIRECTORY ${packages} DESTINATION "${licenses}" ${ARGN})
  if(TANDEM_CUDA)
    file(GLOB frontend_license "${TANDEM_DEPS}/cudnn/*.dist-info/licenses/*")
    install(FILES ${frontend_license} DESTINATION "${licenses}/cudnn-frontend" ${ARGN})
  endif()
endfunction()
