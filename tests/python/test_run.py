"""Arrays in and out."""

import gc
import pickle
import sys

import numpy as np
import pytest

import tandem
from tests.python.support import ROOT, graph, identity, refused, sum_and_difference

X, Y = np.random.default_rng(0).normal(size=(2, 4, 3)).astype("float32")
TYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]


class Foreign:
    """An array of another library, from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def misaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


@pytest.fixture(scope="module", params=["cpu", "sim"])
def model(request):
    return sum_and_difference(device=request.param)


def test_outputs_come_in_order_and_by_name(model):
    outputs = model.run(y=Y, x=X)
    for copy in (outputs, pickle.loads(pickle.dumps(outputs))):
        total, difference = copy
        np.testing.assert_array_equal(total, X + Y, strict=True)
        np.testing.assert_array_equal(difference, X - Y, strict=True)
        assert copy["sum"] is total and copy[-1] is difference and "sum" in copy and "x" not in copy
        assert list(dict(copy)) == ["sum", "difference"]
    with pytest.raises(KeyError, match='did you mean "sum"'):
        outputs["summ"]


def test_outputs_outlive_later_runs_and_the_model():
    model = sum_and_difference()
    first = model.run(x=X, y=Y)[0]
    model.run(x=Y, y=Y)
    del model
    gc.collect()
    first += 1
    np.testing.assert_array_equal(first, X + Y + 1)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_element_type(dtype):
    x = np.arange(6).astype(dtype)
    np.testing.assert_array_equal(identity(dtype, [6]).run(x=x)[0], x, strict=True)


def test_scalars_and_empty_arrays(model):
    for x in (np.float32(3), np.array(3, "float32")):
        np.testing.assert_array_equal(identity("float32", []).run(x=x)[0], np.array(3, "float32"), strict=True)
    assert model.run(x=X[:0], y=Y[:0])[0].shape == (0, 3)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.tile(X, 2)[:, ::2],
        np.broadcast_to(X[0], X.shape),
        misaligned(X),
        read_only(X),
        np.ma.array(X),
    ],
    ids=["fortran", "reversed", "every other", "broadcast", "misaligned", "read-only", "nothing masked"],
)
def test_any_layout_is_accepted(model, x):
    np.testing.assert_array_equal(model.run(x=x, y=Y)["sum"], x + Y)


def test_any_array_with_dlpack_is_accepted(model):
    total = np.zeros_like(X)
    model.run(x=Foreign(X), y=Foreign(Y[::-1]), out={"sum": Foreign(total)})
    np.testing.assert_array_equal(total, X + Y[::-1])


@pytest.mark.parametrize(
    "x, words",
    [
        (X.astype(X.dtype.newbyteorder()), ["byte order", 'astype("float32")']),
        (X.astype("float64"), ["float64[4,3]", "float32[rows,3]"]),
        (X.astype("complex64"), ["complex64", "float32"]),
        (X.astype(object), ["object", "float32"]),
        (Foreign(X.astype("complex64")), ["complex64", "float32"]),
        (np.ma.masked_less(X, 0), ["masked", "filled()"]),
        (X.tolist(), ["list", "float32"]),
        (None, ["NoneType", "float32"]),
        (X.T, ["[3,4]", "float32[rows,3]"]),
    ],
)
def test_a_wrong_input_is_refused_with_what_was_expected(model, x, words):
    with refused('input "x"', *words):
        model.run(x=x, y=Y)
    np.testing.assert_array_equal(model.run(x=X, y=Y)["sum"], X + Y)


def test_wrong_names_and_sizes_are_refused(model):
    with refused('no input "xx"', 'did you mean "x"'):
        model.run(xx=X, y=Y)
    with refused('input "y"', "missing", "float32[rows,3]"):
        model.run(x=X)
    with refused('input "x"', "twice"):
        model.run({"x": X, "y": Y}, x=X)
    with refused("no names", 'run({"x": array})'):
        model.run(X)
    with refused('node "sum"', '"rows" is 4 in input "x" but 2 in "y"'):
        model.run(x=X, y=Y[:2])


@pytest.mark.parametrize("name", ["input.1", "größe:0", "self", "inputs", "out", "timeout", "cancellation"])
def test_any_name_will_do_in_a_mapping(name):
    model = tandem.load(graph({name: [4, 3], "y": [4, 3]}, {"z": ("Sub", name, "y")}))
    np.testing.assert_array_equal(model.run({name: X}, y=Y, timeout=60)["z"], X - Y)
    if name in ("out", "timeout", "cancellation"):
        with refused(f'input "{name}"', f'run({{"{name}": array}})'):
            model.run(**{name: X}, y=Y)
    else:
        np.testing.assert_array_equal(model.run(**{name: X}, y=Y)["z"], X - Y)


def test_outputs_go_to_the_callers_buffers(model):
    first, second = np.zeros((2, 4, 3), "float32")
    assert model.run(x=X, y=Y, out={"difference": first})[1] is first
    assert model.run(x=X, y=Y, out=[second, None])["sum"] is second
    np.testing.assert_array_equal([first, second], [X - Y, X + Y])


def test_an_output_that_is_listed_twice():
    model = tandem.load(graph({"x": [4, 3]}, {"y": ("Neg", "x")}, ["y", "y"]))
    np.testing.assert_array_equal(tuple(model.run(x=X, out={"y": np.zeros_like(X)})), [-X, -X])


@pytest.mark.parametrize(
    "buffer, words",
    [
        (read_only(X), ["cannot be written"]),
        (np.asfortranarray(X), ["contiguous"]),
        (misaligned(X), ["aligned"]),
        (X.astype(X.dtype.newbyteorder()), ["byte order"]),
        (X.astype("int32"), ["int32[4,3]", "float32[4,3]"]),
        (X[:2].copy(), ["float32[2,3]", "float32[4,3]"]),
        (X, ["overlaps", 'input "x"']),
    ],
)
def test_a_wrong_buffer_is_refused_and_left_alone(model, buffer, words):
    before = buffer.copy()
    with refused('output "sum"', *words):
        model.run(x=X, y=Y, out={"sum": buffer})
    np.testing.assert_array_equal(buffer, before)


def test_a_buffer_that_would_be_handed_over_as_a_copy_is_refused(model):
    class Copying(Foreign):
        def __dlpack__(self, *, stream=None, max_version=None, copy=None):
            if copy is False:
                raise BufferError("only a copy can be had")
            return self.array.__dlpack__(max_version=max_version, copy=True)

    with refused('output "sum"', "only a copy"):
        model.run(x=X, y=Y, out={"sum": Copying(X.copy())})


def test_buffers_must_match_the_outputs(model):
    with refused('no output "total"', '"sum", "difference"'):
        model.run(x=X, y=Y, out={"total": X.copy()})
    with refused("out", "a list of 2"):
        model.run(x=X, y=Y, out=X[:2].copy())


def test_no_array_is_kept_after_a_run(model):
    x, total = X.copy(), X.copy()
    before = sys.getrefcount(x), sys.getrefcount(total)
    model.run(x=x, y=Y, out=[total, None])
    with refused("rows"):
        model.run(x=x, y=Y[:2], out=[total, None])
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(total)) == before


def test_a_budget_covers_the_outputs_that_tandem_allocates():
    x = np.ones((1000, 3), "float32")
    assert sum_and_difference().plan({"x": x.shape}).devices[0].output_bytes == 2 * x.nbytes
    model = sum_and_difference(budget={"cpu": 2 * x.nbytes - 1})
    with refused("24000 for outputs", code="out_of_memory"):
        model.run(x=x, y=x)
    kept = [model.run(x=x, y=x, out={"difference": np.empty_like(x)})["sum"] for _ in range(3)]
    np.testing.assert_array_equal(kept, [2 * x] * 3)


def test_an_input_with_an_initializer_may_be_given():
    model = tandem.load(ROOT / "tests/data/loose/default_input_overridden/model.onnx")
    assert [spec.name for spec in model.optional_inputs] == ["temperature"]
    x = np.hstack([X[:2], Y[:2]])
    for given, temperature in [({}, 1), ({"temperature": np.float32([4])}, 4), ({}, 1)]:
        powers = np.exp(x / temperature)
        np.testing.assert_allclose(model.run(x=x, **given)[0], powers / powers.sum(1, keepdims=True), rtol=1e-5)
