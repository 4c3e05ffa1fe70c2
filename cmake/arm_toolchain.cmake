# Cross-compiles for 64-bit Arm, with the groups `cross` and `arm` that make installed in the folder TANDEM_CROSS_DEPS.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TANDEM_CROSS_DEPS)

set(CMAKE_CXX_COMPILER "${TANDEM_CROSS_DEPS}/cross/bin/aarch64-conda-linux-gnu-g++")
set(CMAKE_SYSROOT "${TANDEM_CROSS_DEPS}/arm/aarch64-conda-linux-gnu/sysroot")

# conda's packages lie in the first folder, and Debian's in the second.
set(CMAKE_PREFIX_PATH "${TANDEM_CROSS_DEPS}/arm" "${TANDEM_CROSS_DEPS}/arm/usr")
set(CMAKE_LIBRARY_ARCHITECTURE aarch64-linux-gnu)
set(CMAKE_FIND_ROOT_PATH "${TANDEM_CROSS_DEPS}/arm")
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)

# Unlike the newer kind of path, this one also serves the libraries that libraries need.
set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--disable-new-dtags)
