"""Real networks are packed tightly, and --place auto splits them well and correctly."""

import json
import subprocess
from pathlib import Path

import pytest

from bench.models import MODELS
from bench.program import TANDEM, output_of, plan
from tests.models.comparison import check_outputs, reference_outputs


def write_costs(model, folder: Path, accelerator: str, link: dict[str, float]) -> Path:
    """This CPU's costs, and an accelerator that is ten times as fast."""
    path = folder / "costs.json"
    output_of(TANDEM, "profile", model.onnx_file(), "-o", path, "--devices", "cpu", "--runs", 3, *model.shape_options())
    costs = json.loads(path.read_text())
    costs["devices"][accelerator] = costs["devices"]["cpu:0"] | {"speed": 10, "upload": link, "download": link}
    path.write_text(json.dumps(costs))
    return path


def copies_in_each_run(planned) -> int:
    return sum(copy["kind"] != "weight" for copy in planned["copies"])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", MODELS)
def test_the_arena_is_within_a_hundredth_of_its_bound(name, device):
    model = MODELS[name]
    devices = plan(model.onnx_file(), "--device", device, *model.shape_options())["devices"]
    (memory,) = (entry for entry in devices if entry["device"] == f"{device}:0")
    assert 0 < memory["lower_bound_bytes"] <= memory["arena_bytes"] <= 1.01 * memory["lower_bound_bytes"]


def test_a_detector_with_only_its_convolutions_on_the_gpu_is_flagged_and_mended(tmp_path):
    model = MODELS["ssdlite"]
    costs = write_costs(model, tmp_path, "cuda:0", {"latency_us": 200, "gb_per_s": 1})
    command = [TANDEM, "plan", model.onnx_file(), "--json", "--costs", costs, "--place", "op:Conv=cuda"]
    flagged = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "warning: this placement is predicted" in flagged.stderr
    assert "the dearest" in flagged.stderr

    split, automatic = json.loads(flagged.stdout), plan(model.onnx_file(), "--costs", costs, "--place", "auto")
    assert copies_in_each_run(automatic) < copies_in_each_run(split) / 10
    assert automatic["predicted_ms"] < split["predicted_ms"] / 2
    for device in ("cpu", "cuda"):
        assert (
            automatic["predicted_ms"] <= plan(model.onnx_file(), "--costs", costs, "--device", device)["predicted_ms"]
        )


@pytest.mark.parametrize("name", ["resnet50", "ssdlite", "minilm"])
def test_auto_keeps_a_budget_and_the_answers(name, tmp_path):
    model = MODELS[name]
    file, inputs = model.onnx_file(), model.sample_inputs()
    budget = file.stat().st_size // 3
    costs = write_costs(model, tmp_path, "sim:0", {"latency_us": 10, "gb_per_s": 4})
    options = ["--place", "auto", "--costs", costs, "--budget", f"sim={budget}"]
    (memory,) = (it for it in plan(file, *options, *model.shape_options())["devices"] if it["device"] == "sim:0")
    assert 0 < memory["weight_bytes"] + memory["arena_bytes"] <= budget
    check_outputs(file, options, inputs, reference_outputs(file, inputs), tmp_path)
