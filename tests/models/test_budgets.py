"""Real networks keep a budget by streaming their weights, and still give ONNX Runtime's answers."""

import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest

from bench.models import MODELS
from bench.program import TANDEM, plan
from tests.models.comparison import check_outputs, reference_outputs

STANDINS = TANDEM.parent.parent / "standins"


@pytest.fixture(params=["sim:0", "cuda:0"])
def accelerator(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    if request.param.startswith("cuda"):
        if not any(STANDINS.glob("libcudart*")):
            pytest.skip("this needs the CUDA stand-ins, which `make test` builds")
        monkeypatch.setenv("TANDEM_STANDIN_GPUS", "1")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(STANDINS), prepend=os.pathsep)
    return request.param


def weight_bytes(file: Path) -> int:
    return sum(onnx.numpy_helper.to_array(weight).nbytes for weight in onnx.load(file).graph.initializer)


def test_bert_in_a_quarter_of_its_weights(accelerator: str, tmp_path: Path) -> None:
    model = MODELS["bert_base"]
    sequence = 128 if accelerator.startswith("sim") else 8  # The stand-ins multiply slowly.
    file, inputs = model.onnx_file(), model.sample_inputs(sequence=sequence)
    shapes = [word for name in inputs for word in ("--shape", f"{name}=1x{sequence}")]
    budget = weight_bytes(file) // 4
    options = ["--place", f"op:MatMul={accelerator}", "--budget", f"{accelerator}={budget}"]

    planned = plan(file, *options, *shapes)
    assert {node["device"] for node in planned["nodes"] if node["op"] == "MatMul"} == {accelerator}
    (memory,) = (device for device in planned["devices"] if device["device"] == accelerator)
    assert 0.95 * budget < memory["weight_bytes"] + memory["arena_bytes"] <= budget
    assert memory["streamed_bytes"] > budget
    check_outputs(file, options, inputs, reference_outputs(file, inputs), tmp_path)


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_the_smallest_budget_is_the_one_named(name: str, tmp_path: Path) -> None:
    model = MODELS[name]
    file, inputs = model.onnx_file(), model.sample_inputs()

    def asked_for(budget: int) -> int:
        command = [TANDEM, "plan", file, "--device", "sim", "--budget", f"sim={budget}", *model.shape_options()]
        refusal = subprocess.run(command, capture_output=True, text=True, check=False)
        assert refusal.returncode == 1
        return int(re.findall(r"--budget sim:0=(\d+)", refusal.stderr)[0])

    least = asked_for(1)
    assert asked_for(least - 1) == least
    options = ["--device", "sim", "--budget", f"sim={least}"]
    check_outputs(file, options, inputs, reference_outputs(file, inputs), tmp_path)
