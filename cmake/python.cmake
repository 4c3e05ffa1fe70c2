# The Python package. The tests import it from build/python, where its sources are links.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3 REQUIRED CONFIG)

set(python_package "${PROJECT_BINARY_DIR}/python/tandem")
tandem_glob(python_sources python/native)
# The linker may take this module's copy of an inline function for all of Tandem, so it is not optimised for size.
nanobind_add_module(tandem_python STABLE_ABI NB_DOMAIN tandem NB_SUPPRESS_WARNINGS PROTECT_STACK NOMINSIZE
  ${python_sources})
tandem_compile_by_folder(tandem_python)
target_link_libraries(tandem_python PRIVATE tandem_internal tandem_runtime)
set_target_properties(tandem_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY "${python_package}")
install(TARGETS tandem_python LIBRARY DESTINATION tandem COMPONENT python EXCLUDE_FROM_ALL)

file(MAKE_DIRECTORY "${python_package}")
file(GLOB python_files CONFIGURE_DEPENDS python/tandem/*.py* python/tandem/py.typed python/tandem/tvm)
foreach(source IN LISTS python_files)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK "${source}" "${python_package}/${name}" SYMBOLIC)
endforeach()
