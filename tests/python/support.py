"""Small models, and the code in the manual."""

import json
import re
from pathlib import Path

import pytest

import tandem

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples" / "digits"


def graph(inputs, nodes, outputs=None, dtype="float32", constants=()):
    """The bytes of a graph. `inputs` maps names to shapes, and `nodes` maps names to an operator and its inputs."""
    document = {
        "format": "tandem-graph",
        "version": 1,
        "opset": 21,
        "inputs": [{"name": name, "dtype": dtype, "shape": shape} for name, shape in inputs.items()],
        "constants": constants,
        "nodes": [{"name": name, "op": op, "inputs": reads} for name, (op, *reads) in nodes.items()],
        "outputs": outputs or list(nodes),
    }
    return json.dumps(document).encode()


def sum_and_difference(**options):
    nodes = {"sum": ("Add", "x", "y"), "difference": ("Sub", "x", "y")}
    return tandem.load(graph({"x": ["rows", 3], "y": ["rows", 3]}, nodes), **options)


def identity(dtype, shape):
    return tandem.load(graph({"x": shape}, {"y": ("Identity", "x")}, dtype=dtype))


def refused(*words, code="invalid_argument"):
    """Expects a tandem.Error whose message has these words, in this order."""
    return pytest.raises(
        tandem.Error, match="(?s)" + ".*".join(map(re.escape, words)), check=lambda error: error.code == code
    )


def code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
