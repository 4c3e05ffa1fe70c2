# A script that writes OUTPUT, a C++ source whose build_id() is a hash of INPUTS and of the files that it lists.
# The first line of INPUTS describes the toolchain, and each other is a path.

cmake_minimum_required(VERSION 3.25...4.4)

file(STRINGS "${INPUTS}" files ENCODING UTF-8)
list(POP_FRONT files facts)
foreach(file IN LISTS files)
  file(SHA256 "${file}" hash)
  string(APPEND facts "${hash}")
endforeach()
string(SHA256 id "${facts}")
file(WRITE "${OUTPUT}" "namespace tandem {\nconst char* build_id() { return \"${id}\"; }\n}\n")
