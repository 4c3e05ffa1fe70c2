"""Real networks give ONNX Runtime's answers, however they are split."""

import functools
import random
import shutil

import onnx
import pytest

from bench.models import MODELS
from bench.program import TANDEM, output_of, plan
from tests.models.comparison import HALF_TOLERANCE, TOLERANCE, check_outputs, reference_outputs

DEVICES = ["cpu:0", "sim:0", "sim:1"]
HEAVY_OPERATORS = ("Conv", "Gemm", "MatMul")

# One network of each family, which `make test-families` checks.
FAMILIES = {"resnet18", "mobilenet_v2", "unet", "ssdlite", "minilm", "vit_b16", "distilgpt2", "minilm_fp16"}


@pytest.fixture(
    params=[
        pytest.param(model, id=name, marks=[pytest.mark.family] * (name in FAMILIES)) for name, model in MODELS.items()
    ],
    scope="module",
)
def model(request):
    return request.param


@functools.cache
def expected_outputs(model):
    return reference_outputs(model.onnx_file(), model.sample_inputs())


@functools.cache
def operators(model):
    """The operator of each node that is not folded, by the node's name."""
    nodes = onnx.load(model.onnx_file(), load_external_data=False).graph.node
    folded = {node["name"] for node in planned_nodes(model, model.onnx_file(), []) if node["reason"] == "folded"}
    assert not any(node.name in folded and node.op_type in HEAVY_OPERATORS for node in nodes)
    return {node.name: node.op_type for node in nodes if node.op_type != "Constant" and node.name not in folded}


def planned_nodes(model, file, options):
    return plan(file, *options, *model.shape_options())["nodes"]


def check(model, options, devices, folder, file=None):
    file = file or model.onnx_file()
    actual = {node["name"]: node["device"] for node in planned_nodes(model, file, options)}
    assert {name: actual[name] for name in devices} == devices
    tolerance = HALF_TOLERANCE if model.source == "float16" else TOLERANCE
    check_outputs(file, options, model.sample_inputs(), expected_outputs(model), folder, tolerance)


def heavy_work_on_sim(model):
    """The option that moves the convolutions, or else the matrix products, and the devices that follow from it."""
    moved = next(operator for operator in HEAVY_OPERATORS if list(operators(model).values()).count(operator) > 1)
    devices = {name: "sim:0" if operator == moved else "cpu:0" for name, operator in operators(model).items()}
    return ["--place", f"op:{moved}=sim"], devices


@pytest.mark.parametrize("device", ["cpu:0", "sim:0"])
def test_on_one_device(model, device, tmp_path):
    check(model, ["--device", device], dict.fromkeys(operators(model), device), tmp_path)


def test_unfused(model, tmp_path):
    check(model, ["--no-fuse"], dict.fromkeys(operators(model), "cpu:0"), tmp_path)


def test_heavy_work_on_sim(model, tmp_path):
    check(model, *heavy_work_on_sim(model), tmp_path)


@pytest.mark.parametrize(("seed", "chance_to_move"), list(enumerate([0.1, 0.1, 0.3, 1.0])))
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
    options, devices = heavy_work_on_sim(model)
    output_of(TANDEM, "compile", model.onnx_file(), "-o", compiled, *options)
    check(model, [], devices, tmp_path, compiled)
    shutil.rmtree(tmp_path)  # pytest would keep the weights.


@pytest.mark.parametrize(
    ("name", "batch", "sequence"),
    [
        *[("minilm", *sizes) for sizes in [(1, 1), (1, 7), (2, 33), (8, 16), (3, 512)]],
        ("bert_base", 3, 11),
        ("distilgpt2", 1, 1),
        ("distilgpt2", 2, 19),
    ],
)
def test_other_sizes(name, batch, sequence, tmp_path):
    file, inputs = MODELS[name].onnx_file(), MODELS[name].sample_inputs(batch=batch, sequence=sequence)
    expected = reference_outputs(file, inputs)
    for options in ([], ["--place", "op:MatMul=sim"]):
        check_outputs(file, options, inputs, expected, tmp_path)
