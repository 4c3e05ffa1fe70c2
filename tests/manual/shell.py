"""A folder in which the manual's commands run as they would in a checkout after `make`."""

import os
import shutil
import subprocess
import tarfile
from array import array

from pages import ROOT, make_recipes

from tests.python.tvm_files import BUILD, LIBRARY, graph_json, params, whole_model

PATIENCE = 300


def write_tvm_model(folder):
    """The files that docs/tvm.md takes the reader to have."""
    graph = graph_json({"data": (), "p0": (), "sum": ("add_flat", "data", "p0"), "out": ("reverse", "sum")}, ["out"])
    weight = memoryview(array("f", [10, 20, 40]))
    (folder / "graph.json").write_text(graph)
    (folder / "model.params").write_bytes(params(p0=weight))
    (folder / "model.so").write_bytes(whole_model(graph, p0=weight))
    shutil.copy(LIBRARY, folder / "lib.so")
    with tarfile.open(folder / "model.tar", "w") as archive:
        for name, member in (("graph.json", "mod.json"), ("model.params", "mod.params"), ("lib.so", "mod.so")):
            archive.add(folder / name, member)
    header = "{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }".ljust(117) + "\n"
    (folder / "x.npy").write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + header.encode() + array("f", [1, 2, 3]).tobytes())


def make_function():
    """A `make` that builds nothing, and runs only the built programs that the target's recipe runs."""
    cases = (
        f"{target}) {' && '.join(line for line in recipe if line.startswith('build/bin/') and '$' not in line)};;"
        for target, recipe in make_recipes().items()
    )
    return f'make() {{ case "${{1:-all}}" in {" ".join(cases)} *) false;; esac; }}\n'


class Shell:
    def __init__(self, folder, page):
        self.folder = folder
        shutil.copytree(ROOT / "examples" / "digits", folder / "examples" / "digits")
        (folder / "build").symlink_to(BUILD)
        if page.name == "docs/tvm.md":
            write_tvm_model(folder)
        if page.name == "README.md":
            shutil.copytree(ROOT / "tests" / "data" / "readme", folder, dirs_exist_ok=True)

    def run(self, script, needs_gpu=False):
        """Hides any real GPU, as the manual's output is from a machine without one."""
        on_sim = 'tandem() { command tandem "$@" --remap cuda=sim; }\n' if needs_gpu else ""
        return subprocess.run(
            ["sh", "-ec", make_function() + on_sim + script],
            cwd=self.folder,
            env={**os.environ, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=PATIENCE,
            check=False,
        )
