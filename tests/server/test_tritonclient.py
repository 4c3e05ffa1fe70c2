"""NVIDIA's own client drives the server."""

import re

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from harness import ROOT, serving, write_graph
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

DIGITS = ROOT / "examples" / "digits"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def given(name, array, binary=True):
    return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)


@pytest.fixture(scope="module")
def digits():
    with (
        serving(DIGITS / "model.json", "--name", "hand written", "--remap", "cuda=sim") as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def arithmetic(tmp_path_factory):
    inputs = [("a", "int32", ["n"]), ("b", "int32", ["n"])]
    nodes = [("sum", "Add", "a", "b"), ("less", "Less", "a", "b"), ("difference", "Sub", "a", "b")]
    model = write_graph(tmp_path_factory.mktemp("m") / "arithmetic.json", inputs, nodes, ["sum", "less", "difference"])
    with serving(model) as server, triton.InferenceServerClient(server.address, concurrency=8) as client:
        yield client


def test_health_and_metadata(digits):
    assert digits.is_server_live() and digits.is_server_ready()
    assert digits.is_model_ready("hand written") and digits.is_model_ready("hand written", "1")
    assert not digits.is_model_ready("typed") and not digits.is_model_ready("hand written", "2")
    assert digits.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert digits.get_model_metadata("hand written") == {
        "name": "hand written",
        "versions": ["1"],
        "platform": "tandem",
        "inputs": [{"name": "images", "datatype": "FP32", "shape": [16, 1, 8, 8]}],
        "outputs": [{"name": "probabilities", "datatype": "FP32", "shape": [16, 10]}],
    }


def test_free_sizes_are_minus_one(arithmetic):
    metadata = arithmetic.get_model_metadata("arithmetic")
    assert metadata["inputs"][1] == {"name": "b", "datatype": "INT32", "shape": [-1]}
    assert metadata["outputs"][1] == {"name": "less", "datatype": "BOOL", "shape": [-1]}


@pytest.mark.parametrize("binary_input", [True, False])
@pytest.mark.parametrize("binary_output", [True, False])
def test_digits_get_pytorchs_answer(digits, binary_input, binary_output):
    images = given("images", np.load(DIGITS / "images.npy"), binary_input)
    wanted = triton.InferRequestedOutput("probabilities", binary_output)
    result = digits.infer("hand written", [images], outputs=[wanted], request_id='the "first" é')
    np.testing.assert_allclose(result.as_numpy("probabilities"), np.load(DIGITS / "probabilities.npy"), atol=1e-5)
    assert ("data" in result.get_output("probabilities")) != binary_output
    assert result.get_response()["id"] == 'the "first" é'


def extremes(dtype):
    if dtype == "bool":
        return [True, False]
    if dtype in INTEGERS:
        return [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
    limits = ml_dtypes.finfo(dtype)
    return [limits.min, limits.max, limits.smallest_subnormal, -0.0, 0.1, 1 / 3]


@pytest.mark.parametrize(
    ("dtype", "binary"),
    [(dtype, binary) for dtype in ["bool", *INTEGERS, "float32", "float64"] for binary in (True, False)]
    + [("float16", True), ("bfloat16", True)],
)
def test_every_bit_comes_back(echo, dtype, binary):
    with triton.InferenceServerClient(echo(dtype).address) as client:
        for x in (np.array([extremes(dtype)], dtype), np.empty((0, 3), dtype)):
            result = client.infer("echo", [given("x", x, binary)], outputs=[triton.InferRequestedOutput("y", binary)])
            y = result.as_numpy("y")
            assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_nan_and_infinity_survive_json(echo):
    x = np.float32([[np.nan, np.inf, -np.inf, 0.1]])
    with triton.InferenceServerClient(echo().address) as client:
        result = client.infer("echo", [given("x", x)], outputs=[triton.InferRequestedOutput("y", False)])
    np.testing.assert_array_equal(result.as_numpy("y"), x)


@pytest.mark.parametrize("binary", [True, False])
def test_tensors_come_in_any_order_and_form(arithmetic, binary):
    inputs = [given("b", np.int32([5, 1, 2]), binary), given("a", np.int32([3, 4, 2]))]
    outputs = [triton.InferRequestedOutput("less"), triton.InferRequestedOutput("difference", binary)]
    result = arithmetic.infer("arithmetic", inputs, "1", outputs)
    assert [output["name"] for output in result.get_response()["outputs"]] == ["less", "difference"]
    assert result.as_numpy("less").tolist() == [True, False, False]
    assert result.as_numpy("difference").tolist() == [-2, 3, 0]


def test_concurrent_requests_get_their_own_answers(arithmetic):
    pairs = [np.random.default_rng(size).integers(-999, 999, (2, size), np.int32) for size in range(1, 33)]
    pending = [arithmetic.async_infer("arithmetic", [given("a", a), given("b", b)]) for a, b in pairs]
    for (a, b), request in zip(pairs, pending, strict=True):
        result = request.get_result()
        np.testing.assert_array_equal(result.as_numpy("sum"), a + b)
        np.testing.assert_array_equal(result.as_numpy("difference"), a - b)


ONE = np.int32([1])


@pytest.mark.parametrize(
    ("inputs", "options", "status", "words"),
    [
        ({"a": ONE}, {}, "400", ["b"]),
        ({"a": ONE, "b": ONE, "extra": ONE}, {}, "400", ["extra"]),
        ({"a": ONE, "b": np.float32([1])}, {}, "400", ["b", "int32", "float32"]),
        ({"a": np.int32([1, 2, 3]), "b": np.int32([1, 2])}, {}, "400", ["b", "n"]),
        ({"a": ONE, "b": np.array([b"text"], object)}, {}, "400", ["b", "BYTES", "INT32"]),
        (None, {"outputs": [triton.InferRequestedOutput("product")]}, "400", ["product", "sum"]),
        (None, {"outputs": [triton.InferRequestedOutput("sum", class_count=1)]}, "400", ["classification"]),
        (None, {"request_compression_algorithm": "gzip"}, "415", ["compressed"]),
        (None, {"model_version": "2"}, "404", ["arithmetic"]),
        (None, {"timeout": 1}, "504", ["deadline"]),
    ],
)
def test_a_refusal_reaches_the_caller(arithmetic, inputs, options, status, words):
    right = [given("a", ONE), given("b", ONE)]
    with pytest.raises(InferenceServerException) as refusal:
        arithmetic.infer("arithmetic", [given(*item) for item in inputs.items()] if inputs else right, **options)
    assert refusal.value.status() == status
    assert set(words) <= set(re.findall(r"\w+", refusal.value.message()))
    assert arithmetic.infer("arithmetic", right).as_numpy("sum") == [2]


def test_an_oversized_request_is_told_so(echo):
    with triton.InferenceServerClient(echo().address) as client, pytest.raises(InferenceServerException) as refusal:
        client.infer("echo", [given("x", np.zeros((4000, 1000), np.float32))])
    assert refusal.value.status() == "413"
