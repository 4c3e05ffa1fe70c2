"""Models that a real TVM compiled give the outputs of its executor."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tandem
from bench.program import TANDEM, output_of, plan
from bench.tvm_speed import NO_TVM, TVM_PYTHON, compiled

pytestmark = pytest.mark.skipif(not TVM_PYTHON, reason=NO_TVM)


def check(folder, arguments, scratch, tolerance):
    for name, value in np.load(folder / "inputs.npz").items():
        np.save(scratch / f"{name}.npy", value)
        arguments = [*arguments, "--input", f"{name}={scratch / name}.npy"]
    output_of(TANDEM, "run", *arguments, "--output-dir", scratch)
    for index, expected in enumerate(np.load(folder / "outputs.npz").values()):
        assert np.isfinite(expected).all() and (expected.size == 1 or len(np.unique(expected)) > 1)
        actual = np.load(scratch / f"output_{index}.npy")
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)


def refusal(*arguments):
    result = subprocess.run([TANDEM, "run", *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 1
    return result.stderr


def three_files(folder):
    return [folder / "graph.json", "--params", folder / "model.params", "--lib", folder / "lib.so"]


@pytest.mark.parametrize(
    "model", ["resnet18", "mobilenet", "reshape_topk", "sorts", "top_few_and_many", "half", "odd_types"]
)
def test_the_same_code_gives_the_same_bits(model, tmp_path):
    folder = compiled(model)
    check(folder, three_files(folder), tmp_path, 0)
    check(folder, [folder / "model.so", "--storage", "replan", "--threads", 1], tmp_path, 0)
    check(folder, [folder / "model.tar", "--threads", 3], tmp_path, 0)


# The C code that this TVM writes for top-k does not compile.
@pytest.mark.parametrize("model, variant", [("shared_weight", "c"), ("reshape_topk", "system")])
def test_other_generators(model, variant, tmp_path):
    folder = compiled(model, variant)
    check(folder, three_files(folder), tmp_path, 1e-5)


@pytest.mark.parametrize("model", ["diamond", "log_fan", "shared_weight", "reshape_topk"])
def test_two_devices(model, tmp_path):
    folder = compiled(model, "split")
    assert {node["device"] for node in plan(folder / "graph.json")["nodes"] if node["op"] == "tvm_op"} == {
        "cpu:0",
        "sim:0",
    }
    for storage in ("keep", "replan"):
        check(folder, [*three_files(folder), "--storage", storage, "--sim-seed", 1], tmp_path, 1e-5)


def test_a_missing_service_is_refused_at_its_node():
    message = refusal(*three_files(compiled("reshape_topk", "cblas")))
    assert 'node "tvmgen_default_fused_nn_dense": the library calls tvm.contrib.cblas.matmul' in message


def test_the_command_for_unlinked_objects_links_them(tmp_path):
    folder = compiled("odd_types")
    command = refusal(folder / "objects.tar").partition("give that: ")[2]
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    check(folder, [tmp_path / "model.so"], tmp_path, 0)


@pytest.mark.parametrize("model", ["shared_weight", "reshape_topk", "odd_types"])
def test_a_script_moves_by_changing_its_imports(model):
    def lines_from(python, script, **environment):
        return subprocess.check_output([python, "-s", "-c", script], cwd=compiled(model), text=True, env=environment)

    script = Path(__file__).with_name("tvm_script.py").read_text()
    moved = script.replace("import tvm\nfrom tvm.contrib import", "from tandem import tvm,")
    expected = lines_from(TVM_PYTHON, script)
    assert "zero copy" in expected
    assert lines_from(sys.executable, moved, PYTHONPATH=Path(tandem.__file__).parents[1]) == expected
