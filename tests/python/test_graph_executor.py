"""The calls that TVM's users wrote. The model gives 2 * (data + p0) backwards, and data + p0."""

import numpy as np
import pytest

import tandem
from tandem import graph_executor, tvm
from tests.python.support import ROOT, code_blocks, refused
from tests.python.tvm_files import LIBRARY, graph_json, params, whole_model

pytestmark = pytest.mark.filterwarnings("error")

NODES = {"data": (), "p0": (), "sum": ("add_flat", "data", "p0"), "last": ("reverse", "sum")}
GRAPH = graph_json(NODES, ["last", "sum"])
X, W = np.array([[1, 2, 3], [10, 20, 40]], "float32")


def create(graph=GRAPH, device=None):
    return graph_executor.create(graph, tvm.runtime.load_module(LIBRARY), device or tvm.cpu())


def answer(module, **inputs):
    module.run(**inputs)
    return module.get_output(0).numpy().tolist()


@pytest.fixture
def module():
    module = create()
    module.load_params(bytearray(params(p0=W, folded_away=W)))
    return module


@pytest.fixture
def builds(monkeypatch):
    """Has an item for each Model that an executor has built."""
    made = []
    monkeypatch.setattr("tandem.tvm._executor.Model", lambda native: made.append(1) or tandem.Model(native))
    return made


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.so").write_bytes(whole_model(GRAPH, p0=W))
    names = {"x": X}
    (block,) = code_blocks(ROOT / "docs" / "tvm.md")
    exec(block, names)
    assert names["y"].tolist() == [86, 44, 22]
    assert tandem.load("model.so").run(data=X)[0].tolist() == [86, 44, 22]


def test_a_whole_model_gives_executors_with_weights_of_their_own(tmp_path):
    (tmp_path / "model.so").write_bytes(whole_model(GRAPH, p0=W))
    library = tvm.module.load(str(tmp_path / "model.so"))
    first, second = (graph_executor.GraphModule(library["default"](tvm.context("llvm", 0))) for _ in range(2))
    first.set_input("p0", X)
    assert (answer(first, data=X), answer(second, data=X)) == ([12, 8, 4], [86, 44, 22])
    assert library["get_graph_json"]() == GRAPH
    assert library["get_graph_params"]()["p0"].numpy().tolist() == W.tolist()
    with refused('no model "defualt"'):
        library["defualt"]


def test_three_files_through_load(tmp_path):
    (tmp_path / "graph.json").write_text(GRAPH)
    (tmp_path / "model.params").write_bytes(params(p0=W, spare=W))
    with pytest.warns(UserWarning, match='does not take the weight "spare"'):
        model = tandem.load(tmp_path / "graph.json", params=tmp_path / "model.params", lib=LIBRARY, storage="replan")
    assert model.run(data=X)[0].tolist() == [86, 44, 22]


def test_inputs_are_copied_and_converted_and_outputs_are_live(module):
    x, view = X.astype("float64"), module.get_output(1)
    module.set_input(0, x)
    x[:] = 0
    module.run()
    first = view.asnumpy()
    module.run(data=tvm.nd.array(W, ctx=tvm.cpu()), unknown=X)
    assert (first.tolist(), view.numpy().tolist()) == ([11, 22, 43], [20, 40, 80])
    out = tvm.nd.empty((3,))
    assert module.get_output(1, out) is out and np.from_dlpack(out).tolist() == [20, 40, 80]
    assert module.get_input("data", out).numpy().tolist() == W.tolist()


def test_the_model_is_built_at_the_first_run_and_after_a_weight_is_set(builds, module):
    assert not builds
    assert (answer(module, data=W), answer(module, data=X), len(builds)) == ([160, 80, 40], [86, 44, 22], 1)
    module.set_input(**tvm.runtime.load_param_dict(params(p0=X)))
    assert (answer(module), answer(module), len(builds)) == ([12, 8, 4], [12, 8, 4], 2)
    module.get_input("p0").copyfrom([0, 0, 1])
    assert answer(module) == [8, 4, 2]
    module.load_params(params(p0=W))
    assert (answer(module), len(builds)) == ([86, 44, 22], 4)


def test_weights_with_a_frameworks_names():
    nodes = {"data": (), "fc0_bias": (), "w": (), "a": ("add_flat", "data", "fc0_bias"), "b": ("add_flat", "a", "w")}
    module = create(graph_json(nodes, ["b"]))
    module.set_input(fc0_bias=W, w=X)
    assert answer(module, data=X) == [12, 24, 46]
    module.load_params(params(w=W))
    assert answer(module) == [21, 42, 83]


def test_shared_weights_are_one_array(module):
    other = create()
    other.share_params(module, params(p0=X))
    assert answer(other, data=X) == answer(module, data=X) == [86, 44, 22]
    module.set_input("p0", X)
    assert answer(other) == [12, 8, 4]
    module.load_params(params(p0=W))
    assert answer(other) == [86, 44, 22]


@pytest.mark.parametrize("name", ["p0", "w"])
def test_an_argument_stays_live_through_load_params(name):
    module = create(graph_json({"data": (), name: (), "sum": ("add_flat", "data", name)}, ["sum"]))
    weight = module.get_input(name)
    module.load_params(params(**{name: W}))
    assert (answer(module, data=X), weight.numpy().tolist()) == ([11, 22, 43], [10, 20, 40])
    weight.copyfrom(X)
    assert answer(module) == [2, 4, 6]


def test_zero_copy(module):
    x, weight, y = tvm.nd.array(X), W.copy(), np.zeros(3, "float32")
    module.set_input_zero_copy("data", x)
    module.set_output_zero_copy(0, tvm.nd.from_dlpack(y))
    x[:] = W
    module.run()
    assert y.tolist() == [160, 80, 40]
    module.set_input_zero_copy(p0=weight)
    module["run"]()
    weight[:] = 0
    module["run"]()
    assert y.tolist() == [80, 40, 20]


def test_setting_an_input_again_leaves_the_borrowed_array_alone(module):
    x, weight = X.copy(), X.copy()
    module.set_input_zero_copy(data=x, p0=weight)
    assert answer(module) == [12, 8, 4]
    assert (answer(module, data=W), x.tolist()) == ([86, 44, 22], [1, 2, 3])
    module.set_input_zero_copy(p0=weight)
    module.load_params(params(p0=W))
    assert (answer(module), weight.tolist()) == ([160, 80, 40], [1, 2, 3])


def test_a_bare_capsule_is_an_array(module):
    x = tvm.nd.array(W)
    module.set_input_zero_copy("data", tvm.nd.from_dlpack(x.to_dlpack()))
    x[:] = X
    assert answer(module) == [86, 44, 22]


def test_questions(module):
    assert (module.get_num_inputs(), module.get_num_outputs()) == (2, 2)
    assert [module.get_input_index(name) for name in ("data", "p0", "other")] == [0, 1, -1]
    assert module.get_input_info() == ({"data": (3,)}, {"data": "float32"})
    assert tvm.cpu().exist and not tvm.cuda(99).exist


def test_two_devices():
    nodes = {"data": (), "up": ("__copy", "data"), "half": ("round_to_half", "up"), "down": ("__copy", "half")}
    module = create(graph_json(nodes, ["down"], [1, 12, 12, 1]), [tvm.cpu(), tvm.ext_dev(1)])
    assert answer(module, data=X / 7) == (X / 7).astype("float16").tolist()
    assert {node.name: node.device for node in module.module._model.plan().nodes}["half"] == "sim:1"


def test_timing(module):
    result = module.benchmark(tvm.cpu(), repeat=3, number=2, min_repeat_ms=1, data=X)
    assert len(result.results) == 3 and 0 < result.min <= result.median <= result.max
    assert module.get_output(0).numpy().tolist() == [86, 44, 22]
    module.benchmark(tvm.cpu(), end_to_end=True, data=W)
    assert module.get_output(0).numpy().tolist() == [160, 80, 40]
    assert len(module.module.time_evaluator("run", tvm.cpu(), number=1, repeat=4)().results) == 4


def test_what_tvm_passed_over_in_silence_is_told(module):
    with pytest.warns(UserWarning, match='input "data" has not been set'):
        assert answer(module, dta=X) == [80, 40, 20]
    with refused('"p0"', "weight", "missing", code="invalid_model"):
        create().run(data=X)


def test_refusals_change_nothing(module):
    module.set_input("data", X)
    calls = [
        (lambda: module.set_input("dta", X), ['no input "dta"', 'did you mean "data"']),
        (lambda: module.set_input("data", X[:1]), ['input "data"', "float32[3]", "float32[1]"]),
        (lambda: module.set_input("data", tvm.nd.array(X.astype("int32"))), ['input "data"', "int32[3]"]),
        (lambda: module.set_input_zero_copy("data", X.astype("float64")), ['input "data"', "float64[3]"]),
        (lambda: module.set_input_zero_copy("data", [1, 2, 3]), ["list", "nd.array"]),
        (lambda: module.load_params(params(data=W, p0=X[:2])), ['input "p0"', "float32[2]"]),
        (lambda: module.get_output(2), ["no output 2", "0 to 1"]),
        (lambda: module["debug_get_output"], ["no function"]),
        (lambda: tvm.runtime.load_module(LIBRARY)["default"], ["holds no graph", "create"]),
        (lambda: create(device="cpu"), ["not devices"]),
    ]
    for call, words in calls:
        with refused(*words):
            call()
    with refused("the params", "not a TVM file", code="invalid_model"):
        module.load_params(b"weights")
    with refused('"opencl"', code="unsupported"):
        tvm.device("opencl")
    with pytest.raises(tvm.TVMError, match="an element is negative"):
        module.run(data=-2 * W)
    assert answer(module, data=X) == [86, 44, 22]
