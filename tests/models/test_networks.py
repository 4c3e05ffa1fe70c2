"""Real networks give ONNX Runtime's answers, however they are split."""

import functools
import random

import numpy as np
import onnx
import onnxruntime
import pytest

from bench.models import INPUT_NAME, MODELS
from bench.program import TANDEM, output_of, plan

TOLERANCE = 1e-4
DEVICES = ["cpu:0", "sim:0", "sim:1"]

pytestmark = pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))


@functools.cache
def expected_outputs(model):
    session = onnxruntime.InferenceSession(model.onnx_file(), providers=["CPUExecutionProvider"])
    return session.run(None, {INPUT_NAME: model.sample_input()})


@functools.cache
def operators(model):
    """The operator of each node that runs, by the node's name."""
    nodes = onnx.load(model.onnx_file()).graph.node
    return {node.name: node.op_type for node in nodes if node.op_type != "Constant"}


def check_outputs(model, file, options, folder):
    np.save(folder / "input.npy", model.sample_input())
    output_of(TANDEM, "run", file, "--input", f"{INPUT_NAME}={folder / 'input.npy'}", "--output-dir", folder, *options)
    for index, expected in enumerate(expected_outputs(model)):
        actual = np.load(folder / f"output_{index}.npy")
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        print(f"relative error {error:.1e}")
        assert error <= TOLERANCE


def check_devices(file, options, expected):
    actual = {node["name"]: node["device"] for node in plan(file, *options)["nodes"]}
    assert {name: actual[name] for name in expected} == expected


def check(model, options, devices, folder):
    check_devices(model.onnx_file(), options, devices)
    check_outputs(model, model.onnx_file(), options, folder)


def convolutions_on_sim(model):
    return {name: "sim:0" if operator == "Conv" else "cpu:0" for name, operator in operators(model).items()}


@pytest.mark.parametrize("device", ["cpu:0", "sim:0"])
def test_on_one_device(model, device, tmp_path):
    check(model, ["--device", device], dict.fromkeys(operators(model), device), tmp_path)


def test_unfused(model, tmp_path):
    check(model, ["--no-fuse"], dict.fromkeys(operators(model), "cpu:0"), tmp_path)


def test_convolutions_on_sim(model, tmp_path):
    check(model, ["--place", "op:Conv=sim"], convolutions_on_sim(model), tmp_path)


@pytest.mark.parametrize("chance_to_move", [0.1, 0.3, 1.0])
@pytest.mark.parametrize("seed", range(2))
def test_random_split(model, seed, chance_to_move, tmp_path):
    """Long stretches on one device leave room for fusion, and short ones need the most copies."""
    generator = random.Random(seed)
    devices = {}
    device = generator.choice(DEVICES)
    for name in operators(model):
        if generator.random() < chance_to_move:
            device = generator.choice(DEVICES)
        devices[name] = device
    options = [word for name, device in devices.items() for word in ("--place", f"{name}={device}")]
    check(model, options, devices, tmp_path)


def test_compiled_split(model, tmp_path):
    compiled = tmp_path / "compiled.json"
    output_of(TANDEM, "compile", model.onnx_file(), "-o", compiled, "--place", "op:Conv=sim")
    convolutions = {name: "sim:0" for name, operator in operators(model).items() if operator == "Conv"}
    check_devices(compiled, [], convolutions)
    check_outputs(model, compiled, [], tmp_path)
