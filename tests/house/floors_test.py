"""Holds the sources to the floors of docs/architecture.md, by what they include and call."""

import re
import unittest
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SUFFIXES = {".h", ".inl", ".c", ".cpp", ".cu", ".cuh"}

# The manual's table is the rule: a folder may use itself, and those on lower floors.
MANUAL = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (\d) \| (.+?) \|", MANUAL, re.MULTILINE)
FLOORS = {folder: int(floor) for floor, folders in ROWS for folder in re.findall(r"`(\w+)/", folders)}
NEIGHBOURS = {("runtime", "report")}  # The one use within a floor: Model::plan_html.
TOP = max(FLOORS.values())
MOST_MODULES = 16  # In one folder of the library. A header and its source count as one.

# Its second table is the rule within a floor: a sub-folder, or room, may use itself and those on a lower level.
ROOM_ROWS = re.findall(r"^\| (`[\w/]+/`(?:, `[\w/]+/`)*) \| (\d) \|", MANUAL, re.MULTILINE)
RANKS = {room: int(rank) for rooms, rank in ROOM_ROWS for room in re.findall(r"`(.+?)`", rooms)}

# Where, in the library, each dependency's headers may be included.
HOMES = {
    r"oneapi/|dnnl": ("kernels/cpu/onednn/",),
    r"hwy/": ("kernels/cpu/simd/",),
    r"omp\.h": ("kernels/cpu/onednn/threads.cpp",),
    r"cuda|cub/|cublas|cudnn|nvrtc": ("kernels/cuda/nvidia/",),
    r"kernels/cuda/nvidia/": ("kernels/cuda/nvidia/",),
    r"kernels/(cpu|cuda|sim)/": ("kernels/",),
    r"onnx/|google/": ("formats/onnx/",),
    r"nlohmann/": ("formats/", "report/"),
    r"xxhash": ("formats/digest.cpp",),
    r"dlpack/": ("include/tandem/c_api.h", "runtime/c/", "kernels/tvm/"),
    r"CLI/|nanobind/|mimalloc|httplib|catch2/|iostream": (),
}
PURE = ("base", "graph", "planner", "report")
INPUT_AND_OUTPUT = r"fstream|filesystem|cstdio|stdio\.h|unistd\.h|fcntl\.h|dlfcn\.h|sys/"
PRINTS_OR_EXITS = r"(?<![\w.>])(f?printf|f?puts|perror|_?exit|_Exit|quick_exit|abort|terminate)\("


def room_of(path):
    return max((room for room in RANKS if path.startswith(room)), key=len, default=None)


def faults_of_include(path, header):
    folder, used = path.split("/")[0], header.split("/")[0]
    used = "include" if used == "tandem" else used
    if ".." in header.split("/") or used == "tests":
        yield "it reaches outside the floors"
    if used in FLOORS and used != folder:
        if FLOORS[used] >= FLOORS[folder] and (folder, used) not in NEIGHBOURS:
            yield f"{used}/ is not below {folder}/"
        elif folder in ("examples", "integrations") and used != "include":
            yield f"{folder}/ sees only the public headers"
    room, used_room = room_of(path), room_of(header)
    if used == folder and room and used_room != room and RANKS[used_room] >= RANKS[room]:
        yield f"{used_room} is not below {room}"
    if path.startswith("kernels/portable/") and re.match(r"kernels/(?!portable/)\w+/", header):
        yield "portable code names no device"
    if FLOORS[folder] == TOP:
        return
    for pattern, homes in HOMES.items():
        if re.match(pattern, header) and not path.startswith(homes):
            yield f"its place is {' or '.join(homes) or 'the top floor'}"
    if folder in PURE and not path.startswith("base/threads/") and re.match(INPUT_AND_OUTPUT, header):
        yield f"{folder}/ does no I/O"


def faults(path, text):
    """What `text`, as the file `path`, does against the floors."""
    for number, line in enumerate(text.splitlines(), 1):
        include = re.match(r'\s*#\s*include\s*[<"](.+?)[>"]', line)
        if include:
            for fault in faults_of_include(path, include[1]):
                yield f"{path}:{number}: includes {include[1]}, but {fault}"
        elif FLOORS[path.split("/")[0]] < TOP and re.search(PRINTS_OR_EXITS, re.sub(r'"[^"]*"|//.*', "", line)):
            yield f"{path}:{number}: the library never prints or exits"


def sources_in(folder):
    return [path for path in sorted(folder.rglob("*")) if path.suffix in SUFFIXES]


def library_sources():
    return [path for folder, floor in FLOORS.items() if floor < TOP for path in sources_in(ROOT / folder)]


class Floors(unittest.TestCase):
    def test_every_source_keeps_to_its_floor(self):
        found = []
        for folder in FLOORS:
            sources = sources_in(ROOT / folder)
            self.assertTrue(sources, f"the manual names {folder}/, which has no sources")
            for path in sources:
                found += faults(path.relative_to(ROOT).as_posix(), path.read_text(encoding="utf-8"))
        if found:
            self.fail("\n" + "\n".join(found))

    def test_every_library_has_a_floor(self):
        libraries = re.findall(r"^tandem_add_floor\((\w+)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
        self.assertEqual({*libraries, "include"}, {folder for folder, floor in FLOORS.items() if floor < TOP})

    def test_every_room_has_a_rank(self):
        for floor in ("planner", "runtime"):
            rooms = {f"{floor}/{path.name}/" for path in (ROOT / floor).iterdir() if path.is_dir()}
            self.assertEqual(rooms | {f"{floor}/"}, {room for room in RANKS if room.startswith(floor)})

    def test_no_folder_of_the_library_is_crowded(self):
        modules = {(path.parent, path.stem) for path in library_sources()}
        # Users include the public headers by name, so those stay in one folder.
        counts = Counter(folder for folder, _ in modules if folder != ROOT / "include" / "tandem")
        self.assertEqual({folder: count for folder, count in counts.items() if count > MOST_MODULES}, {})

    def test_every_header_of_the_library_opens_with_its_purpose(self):
        headers = [path for path in library_sources() if path.suffix == ".h"]
        self.assertEqual([path for path in headers if not path.read_text(encoding="utf-8").startswith("// ")], [])

    def test_each_kind_of_fault_is_seen(self):
        for path, line, words in [
            ("graph/a.cpp", '#include "planner/plan.h"', "planner/ is not below graph/"),
            ("planner/a.cpp", '#include "kernels/device.h"', "kernels/ is not below planner/"),
            ("kernels/a.cpp", "#  include <planner/plan.h>", "planner/ is not below kernels/"),
            ("report/a.cpp", '#include "runtime/execute/program.h"', "runtime/ is not below report/"),
            ("include/tandem/a.h", '#include "graph/graph.h"', "graph/ is not below include/"),
            ("base/a.cpp", '#include "graph/graph.h"', "graph/ is not below base/"),
            ("runtime/compile/a.cpp", '#include "runtime/auto_place/trial.h"', "is not below runtime/compile/"),
            ("planner/rewrite/a.cpp", '#include "planner/memory/budget.h"', "is not below planner/rewrite/"),
            ("python/a.cpp", '#include "cli/console.h"', "cli/ is not below python/"),
            ("examples/a.cpp", '#include "graph/graph.h"', "only the public headers"),
            ("integrations/triton/a.cpp", '#include "base/text.h"', "only the public headers"),
            ("graph/a.cpp", '#include "../runtime/program.h"', "outside the floors"),
            ("planner/a.cpp", "#include <cudnn.h>", "its place is kernels/cuda/nvidia/"),
            ("kernels/cuda/a.cpp", '#include "kernels/cuda/nvidia/queue.h"', "its place is kernels/cuda/nvidia/"),
            ("runtime/a.cpp", '#include "kernels/cpu/device.h"', "its place is kernels/"),
            ("kernels/portable/a.h", '#include "kernels/cpu/device.h"', "names no device"),
            ("planner/a.cpp", "#include <fstream>", "no I/O"),
            ("runtime/a.cpp", '  std::fprintf(stderr, "x");', "never prints"),
            ("kernels/a.cpp", "  if (failed) std::abort();", "never prints or exits"),
        ]:
            with self.subTest(path=path, line=line):
                self.assertIn(words, "\n".join(faults(path, line)))


if __name__ == "__main__":
    unittest.main()
