include("${CMAKE_CURRENT_LIST_DIR}/tandem-targets.cmake")
