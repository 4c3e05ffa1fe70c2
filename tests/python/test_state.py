"""States, on a model that sums all that it has been given."""

import copy
import json

import numpy as np
import pytest

import tandem
from tests.python.support import graph, refused


def running_total(**options):
    nodes = {"present": ("Concat", "past", "x"), "total": ("ReduceSum", "present")}
    document = json.loads(graph({"x": ["new"], "past": ["old"]}, nodes))
    document["nodes"][0]["attrs"] = {"axis": 0}
    return tandem.load(json.dumps(document).encode(), **options)


def add(state, *numbers, **limits):
    return state.run(x=np.array(numbers, "float32"), **limits)["total"].item()


def test_a_state_is_run_truncated_and_copied():
    model = running_total(state={"past": "present"}, capacity=5, device="sim")
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "total"]
    assert model.plan().devices[1].state_bytes == 20
    state = model.new_state()
    assert (add(state, 1, 2), add(state, 4), state.length, state.capacity) == (3, 7, 3, 5)
    other = copy.copy(state)
    other.truncate(np.int64(1))
    assert (add(other, 10), add(state, 10)) == (11, 17)


def test_refusals_name_keywords_and_change_nothing():
    model = running_total(state="auto", capacity=3, cache_precision="fp16")
    state = model.new_state()
    add(state, 1, 2)
    with refused("the state is full", "capacity="):
        add(state, 3, 4)
    with refused("deadline", code="deadline_exceeded"):
        add(state, 3, timeout=0)
    with refused("length", "from 0 to 2"):
        state.truncate("1")
    with refused("new_state"):
        model.run(x=np.ones(1, "float32"))
    with refused("without state", 'state="auto"'):
        running_total().new_state()
    assert add(state, 4) == 7


def with_state(inputs, nodes, state, attrs, constants=(), **options):
    """`attrs` are by node, and `constants` are lists of integers."""
    document = json.loads(graph(inputs, nodes))
    document["opset"] = 24
    document["outputs"] = list(dict.fromkeys([*document["outputs"], *state.values()]))
    for spec in document["inputs"]:
        spec["dtype"] = "int64" if spec["name"] in ("at", "offset") else spec["dtype"]
    for node in document["nodes"]:
        node["attrs"] = attrs.get(node["name"], {})
    document["constants"] = [
        {"name": name, "dtype": "int64", "shape": [len(values)], "values": values}
        for name, values in dict(constants).items()
    ]
    return tandem.load(json.dumps(document).encode(), state=state, **options).new_state()


def step(state, x, **others):
    return state.run(x=np.array(x, "float32"), **{name: np.array(it) for name, it in others.items()})["y"].tolist()


def test_a_window_starts_empty_and_may_become_empty():
    nodes = {"y": ("Concat", "rest", "x"), "next": ("Slice", "y", "two", "end")}
    state = with_state(
        {"x": ["n"], "rest": ["r"]}, nodes, {"rest": "next"}, {"y": {"axis": 0}}, {"two": [2], "end": [99]}, capacity=3
    )
    assert [step(state, x) for x in ([1, 2, 3], [4], [5, 6])] == [[1, 2, 3], [3, 4], [5, 6]]
    with refused("the state is full"):
        step(state, range(6))


def test_caches_that_grow_at_different_rates_are_not_cut():
    nodes = {
        "all": ("Concat", "a", "x"),
        "sum": ("ReduceSum", "x"),
        "sums": ("Concat", "b", "sum"),
        "y": ("Neg", "sums"),
    }
    attrs = {"all": {"axis": 0}, "sums": {"axis": 0}}
    state = with_state({"x": ["n"], "a": ["p"], "b": ["q"]}, nodes, {"a": "all", "b": "sums"}, attrs)
    step(state, [1, 1, 1])
    assert step(state, [100]) == [-3, -100]
    with refused("keep at least 4"):
        state.truncate(3)


def test_a_state_that_decides_a_shape_stays_on_the_host():
    nodes = {"count": ("Shape", "x"), "next": ("Add", "offset", "count"), "y": ("Slice", "table", "offset", "next")}
    state = with_state(
        {"x": ["n"], "offset": [1]}, nodes, {"offset": "next"}, {}, {"table": [5, 6, 7, 8]}, device="sim"
    )
    assert [step(state, [0, 0, 0]), step(copy.deepcopy(state), [0])] == [[5, 6, 7], [8]]


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_a_failed_run_leaves_no_trace_in_scattered_rows(device):
    nodes = {
        "next": ("TensorScatter", "cache", "x", "at"),
        "index": ("Cast", "next"),
        "y": ("Gather", "table", "index"),
    }
    inputs, attrs = {"x": [2, 1], "at": [2], "cache": [2, 4]}, {"next": {"axis": 1}, "index": {"to": 7}}
    state = with_state(inputs, nodes, {"cache": "next"}, attrs, {"table": list(range(10))}, device=device)
    step(state, [[1], [2]], at=[0, 2])
    for at in ([2, 3], [0, 2]):
        with refused("an index is outside"):
            step(state, [[7], [99]], at=at)
    assert step(state, [[3], [4]], at=[1, 0]) == [[1, 3, 0, 0], [4, 0, 2, 0]]
    assert state.length == 3
