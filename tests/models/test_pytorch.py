"""The Python package with PyTorch's tensors."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tandem
from tests.python.support import DIGITS, ROOT, code_blocks, identity, refused

X = torch.arange(12.0).reshape(4, 3)


def test_an_exported_network_takes_and_fills_tensors(tmp_path):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Flatten()).eval()
    x = torch.randn(2, 3, 9, 9).to(memory_format=torch.channels_last)
    torch.onnx.export(network, (x,), tmp_path / "model.onnx", input_names=["input.1"], external_data=False)
    y = torch.zeros(2, 8 * 7 * 7)
    assert tandem.load((tmp_path / "model.onnx").read_bytes()).run({"input.1": x}, out=[y])[0] is y
    torch.testing.assert_close(y, network(x))


@pytest.mark.parametrize("imports", ["tandem, onnx, torch", "torch, onnx, tandem"])
def test_it_shares_a_process_with_another_protobuf(imports):
    model = ROOT / "tests/data/pitfalls/nan_through_relu/model.onnx"
    script = f"import sys, {imports}; tandem.load(sys.argv[1]); onnx.checker.check_model(sys.argv[1])"
    subprocess.run([sys.executable, "-s", "-c", script, model], cwd=Path(tandem.__file__).parents[1], check=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_element_types_there_and_back(dtype):
    x = X.to(getattr(torch, dtype)).T
    torch.testing.assert_close(torch.from_dlpack(identity(dtype, [3, 4]).run(x=x)[0]), x, rtol=0, atol=0)


@pytest.mark.parametrize(
    "x",
    [X[1:], X[:1].expand(4, 3), X[:0], X.clone().requires_grad_() * 2, torch.tensor([[1 + 2j]]).conj().imag],
    ids=["offset", "expanded", "empty", "with a gradient", "lazily negated"],
)
def test_views(x):
    assert identity("float32", ["rows", "columns"]).run(x=x)[0].tolist() == x.tolist()


@pytest.mark.parametrize(
    "x, words",
    [
        (X.double(), "float64"),
        (X.to(torch.complex64), "element type"),
        (X.to_sparse(), "DLPack"),
        (X.to("meta"), "DLPack"),
    ],
)
def test_wrong_inputs(x, words):
    with refused('input "x"', words):
        identity("float32", [4, 3]).run(x=x)


@pytest.mark.parametrize(
    "y, words",
    [
        (torch.zeros(3, 4).T, "contiguous"),
        (X.clone().requires_grad_(), "detach"),
        (torch.tensor([[1 + 2j]]).conj().imag, "negated"),
    ],
)
def test_wrong_buffers(y, words):
    with refused('output "y"', words):
        identity("float32", y.shape).run(x=torch.ones(y.shape), out=[y])


def test_bfloat16_comes_from_a_run_or_pytorch_but_not_numpy():
    model = identity("bfloat16", [4, 3])
    assert torch.from_dlpack(model.run(x=model.run(x=X.bfloat16())[0])[0]).tolist() == X.tolist()
    with refused('input "x"', "give a PyTorch tensor"):
        model.run(x=X.numpy().astype(ml_dtypes.bfloat16))


def test_the_manual(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    for block in code_blocks(ROOT / "docs" / "python.md"):
        exec(block, names)
    np.testing.assert_allclose(names["scores"].numpy(), np.load(DIGITS / "probabilities.npy"), atol=1e-5)
