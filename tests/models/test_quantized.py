"""Quantised networks agree with ONNX Runtime as closely as it agrees with itself.

One rounding that falls the other way changes every later layer, so whole networks can be compared only statistically.
Whether any does is chance: ONNX Runtime's two runs share their float kernels, and are often the same to the bit. So
this compares the runs in which one did.
"""

import numpy as np
import onnxruntime
import pytest
import torch

import tandem
from bench.program import TANDEM, output_of
from bench.quantized_models import QUANTIZED, quantized_file
from tests.python.support import ROOT, code_blocks


def exact_onnxruntime(file, optimised):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, options)
    return lambda inputs: session.run(None, inputs)


def inputs_for(model, seed):
    random, length = np.random.default_rng(seed), 8 + 2 * seed
    known = {"attention_mask": np.ones((1, length), np.int64), "position_ids": np.arange(length)[None]}
    known |= {"input_ids": random.integers(1000, 20000, (1, length)), "token_type_ids": np.zeros((1, length), np.int64)}

    def reals(spec):
        return random.standard_normal([{"batch": 1, "past": 0}.get(size, size) for size in spec.shape], np.float32)

    return {spec.name: known[spec.name] if spec.name in known else reals(spec) for spec in model.inputs}


@pytest.mark.parametrize("name", QUANTIZED)
def test_it_agrees_and_stays_small(name):
    file = quantized_file(name)
    model = tandem.load(file)
    optimised, plain = exact_onnxruntime(file, True), exact_onnxruntime(file, False)
    ours, theirs = [], []
    for seed in range(24):
        inputs = inputs_for(model, seed)
        expected = optimised(inputs)[0]
        for errors, engine in [(ours, model.run), (theirs, plain)]:
            errors.append(np.linalg.norm(engine(inputs)[0] - expected) / np.linalg.norm(expected))
    print(f"{name}: {np.mean(ours):.3g} from ONNX Runtime, which is {np.mean(theirs):.3g} from its unoptimised run")
    ours, theirs = ([error for error in errors if error > 1e-4] for errors in (ours, theirs))
    if ours:
        assert theirs
        print(
            f"  where they differ: {np.mean(ours):.3g} in {len(ours)} runs, and {np.mean(theirs):.3g} in {len(theirs)}"
        )
        assert np.mean(ours) <= np.mean(theirs) + 3 * np.std(ours) * np.sqrt(1 / len(ours) + 1 / len(theirs))
    (cpu,) = model.plan({key: value.shape for key, value in inputs.items()}).devices
    assert cpu.weight_bytes <= 1.15 * file.stat().st_size


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "minilm_int8", "minilm_int4"])
def test_check_agrees_on_a_split(name):
    options = ["--place", "*.[1-3][./]*=sim", *QUANTIZED[name][0].shape_options()]
    assert "agree" in output_of(TANDEM, "check", quantized_file(name), *options)


def test_the_manual_quantises_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1), torch.nn.ReLU(), torch.nn.Linear(64, 16)).eval()
    x = torch.randn(1, 3, 4, 64)
    torch.onnx.export(network, (x,), "model.onnx", input_names=["x"], external_data=False)
    np.save("x.npy", x.numpy())
    (block,) = code_blocks(ROOT / "docs" / "quantization.md")
    names = {}
    exec(block, names)
    for file, output in zip(("static.onnx", "dynamic.onnx", "blocks.onnx"), names["outputs"], strict=True):
        assert "quantized:" in str(tandem.plan(file))
        expected = network(x).detach().numpy()
        assert np.linalg.norm(output - expected) < 0.15 * np.linalg.norm(expected)  # What 4 bits lose.
