# The C API is tested through the shared library. The manual's code is compiled as strict C, and run.

set(manual "${PROJECT_SOURCE_DIR}/docs/c-api.md")
set(manual_folder "${PROJECT_BINARY_DIR}/c_manual")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manual}")
file(READ "${manual}" manual_text)

# Writes the block of code that is marked with this file name.
function(tandem_extract name)
  if(NOT manual_text MATCHES "```[a-z]+ ${name}\n([^`]*)```")
    message(FATAL_ERROR "${manual} has no block ${name}")
  endif()
  file(GENERATE OUTPUT "${manual_folder}/${name}" CONTENT "${CMAKE_MATCH_1}")
endfunction()

foreach(name IN ITEMS model.json output.txt main.c scale.c)
  tandem_extract(${name})
endforeach()
foreach(name IN ITEMS main scale)
  add_custom_command(OUTPUT "${manual_folder}/${name}.o" VERBATIM
    DEPENDS "${manual_folder}/${name}.c" include/tandem/c_api.h
    COMMAND "${CMAKE_CXX_COMPILER}" -x c -std=c99 -fPIC -pedantic -Wall -Wextra -Werror "-I${PROJECT_SOURCE_DIR}/include"
            -idirafter "${DLPACK_INCLUDE_DIR}" -c "${manual_folder}/${name}.c" -o "${manual_folder}/${name}.o")
endforeach()

add_executable(c_manual "${manual_folder}/main.o")
set_target_properties(c_manual PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(c_manual PRIVATE tandem_shared)
add_test(NAME test_c_manual WORKING_DIRECTORY "${manual_folder}"
  COMMAND sh -c [["$0" >printed.txt && diff printed.txt output.txt]] $<TARGET_FILE:c_manual>)

tandem_add_test(c tandem_shared)
target_sources(test_c PRIVATE "${manual_folder}/scale.o")
add_dependencies(test_c c_manual)
