# A script that joins the files of FOLDER into one page, and writes OUTPUT, a C++ source that holds it.

cmake_minimum_required(VERSION 3.25...4.4)

# Sets `result` to the files that match, end to end, in the order of their names.
function(read_all result pattern)
  file(GLOB files "${FOLDER}/${pattern}")
  foreach(file IN LISTS files)
    file(READ "${file}" text)
    string(APPEND all "${text}")
  endforeach()
  set(${result} "${all}" PARENT_SCOPE)
endfunction()

read_all(page page.html)
read_all(styles *.css)
read_all(script *.js)

# The modules become one, so their top-level names must be unique, and only functions may use what is imported.
string(REGEX REPLACE "import {[^}]*} from \"[^\"]*\";\n" "" script "${script}")
string(REPLACE "import { main } from \"./main.js\";" "${script}" page "${page}")
string(REPLACE "<style></style>" "<style>\n${styles}</style>" page "${page}")
file(WRITE "${OUTPUT}" "namespace tandem {\nconst char* empty_page() { return R\"page(${page})page\"; }\n}\n")
