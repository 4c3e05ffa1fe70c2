# tandem-server, where there is simdjson and a header-only cpp-httplib. Build it by name, or with the other examples.

find_package(httplib QUIET CONFIG)
find_package(simdjson QUIET CONFIG)
if(NOT simdjson_FOUND OR NOT httplib_FOUND OR HTTPLIB_VERSION VERSION_LESS 0.43 OR HTTPLIB_IS_COMPILED)
  message(STATUS "Example server: OFF (needs simdjson, and cpp-httplib 0.43 or later, header-only)")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tandem-server EXCLUDE_FROM_ALL ${sources})
add_dependencies(examples tandem-server)

# cpp-httplib is slow to compile, so it has a unit to itself, without the TLS and compression that its target brings.
set_target_properties(tandem-server PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(tandem-server SYSTEM PRIVATE "${HTTPLIB_INCLUDE_DIR}")
target_link_libraries(tandem-server PRIVATE
  tandem::tandem tandem_warnings tandem_cli11 nlohmann_json::nlohmann_json simdjson::simdjson Threads::Threads)
