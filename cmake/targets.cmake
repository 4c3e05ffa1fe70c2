# How folders become targets.

# Linked by code that may include Tandem's internal headers, such as "graph/graph.h".
add_library(tandem_internal INTERFACE)
target_include_directories(tandem_internal INTERFACE "${PROJECT_SOURCE_DIR}")
target_link_libraries(tandem_internal INTERFACE tandem_warnings)

# Sets `result` to the C++ sources in and below `folder`.
function(tandem_glob result folder)
  file(GLOB_RECURSE sources RELATIVE "${PROJECT_SOURCE_DIR}" CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# Compiles each folder of a target as one unit, which takes a quarter of the time, as the standard headers dominate.
# So names in anonymous namespaces must be unique within a folder.
function(tandem_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# Adds the library tandem_FLOOR from the folder FLOOR, less the sources that match EXCLUDE.
# USES names the floors below it, and LINKS the libraries that only its own sources see.
function(tandem_add_floor floor)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" EXCLUDE "USES;LINKS")
  tandem_glob(sources ${floor})
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCLUDE}")
  endif()
  list(TRANSFORM arg_USES PREPEND tandem_)
  add_library(tandem_${floor} STATIC ${sources})
  tandem_compile_by_folder(tandem_${floor})
  set_target_properties(tandem_${floor} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(tandem_${floor} PUBLIC cxx_std_20)
  target_include_directories(tandem_${floor} PUBLIC "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(tandem_${floor} PUBLIC ${arg_USES} PRIVATE tandem_internal ${arg_LINKS})
endfunction()
