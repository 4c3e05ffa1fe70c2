"""The state of one of TVM's graph executors, over a Model."""

import operator
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tandem import _native
from tandem._error import bad_argument, quote, suggest
from tandem._model import Bytes, Model
from tandem._options import to_native
from tandem.tvm._device import Device
from tandem.tvm._timing import BenchmarkResult, measure
from tandem.tvm.nd import Elements, NDArray, aligned_zeros, view_of

Key = str | int


class _Argument(NDArray):
    """An input or a weight. Executors that share a weight hold the same object."""

    def __init__(self, elements: Elements, device: Device, where: str, is_borrowed: bool = False) -> None:
        super().__init__(elements, device, where)
        self.is_borrowed = self.is_set = is_borrowed
        self.is_weight = False
        self.readers: weakref.WeakSet[Executor] = weakref.WeakSet()

    def become_weight(self, elements: Elements, is_set: bool = True) -> None:
        elements.flags.writeable = False
        self._elements, self.is_set, self.is_weight, self.is_borrowed = elements, is_set, True, False
        for reader in self.readers:
            reader._model = None

    def _store(self, elements: Elements) -> None:
        # Models read a weight in place, and borrowed memory is the caller's, so neither is written to.
        target = aligned_zeros(self.shape, self.dtype) if self.is_weight or self.is_borrowed else self._elements
        target[...] = elements
        if self.is_weight:
            self.become_weight(target)
        else:
            self._elements, self.is_set, self.is_borrowed = target, True, False


class Executor:
    """What TVM's GraphModule wraps. As there, it serves one thread at a time, and `executor["run"]` is a function."""

    def __init__(self, graph_json: str, library: _native.TvmLibrary, devices: Sequence[Device]) -> None:
        if not devices or not all(isinstance(device, Device) for device in devices):
            raise bad_argument("", f"{devices!r} are not devices", "give tandem.tvm.cpu(), or a list of such")
        self._graph = _native.read_tvm_graph(graph_json)
        self._library = library
        self._devices = devices
        self._model: Model | None = None
        self._loaded: set[str] = set()

        arguments, outputs, weights = self._graph.describe()
        self._arguments: dict[str, _Argument] = {}
        for name, dtype, shape in arguments:
            self._arguments[name] = new = _Argument(aligned_zeros(shape, dtype), devices[0], f"input {quote(name)}")
            if name in weights:
                new.become_weight(new._elements, is_set=False)
        self._names = list(self._arguments)
        self._indices = {name: index for index, name in enumerate(self._names)}
        self._outputs = [
            NDArray(aligned_zeros(shape, dtype), devices[0], f"output {index}")
            for index, (_, dtype, shape) in enumerate(outputs)
        ]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        functions = [known for known in vars(Executor) if not known.startswith("_")]
        if name not in functions:
            raise bad_argument("", f"the executor has no function {quote(name)}", suggest(name, functions))
        function: Callable[..., Any] = getattr(self, name)
        return function

    def get_num_inputs(self) -> int:
        """Counts the weights too."""
        return len(self._arguments)

    def get_num_outputs(self) -> int:
        return len(self._outputs)

    def get_input_index(self, name: str) -> int:
        return self._indices.get(name, -1)

    def get_input_info(self) -> dict[str, dict[str, Any]]:
        inputs = {name: argument for name, argument in self._arguments.items() if name not in self._loaded}
        return {field: {name: getattr(it, field) for name, it in inputs.items()} for field in ("shape", "dtype")}

    def get_input(self, key: Key) -> NDArray:
        return self._arguments[self._name_of(key)]

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        """Without `out`, a view that the next run overwrites."""
        output = self._outputs[_checked_index(index, len(self._outputs), "output")]
        return output if out is None else output.copyto(out)

    def set_input(self, key: Key, value: Any) -> None:
        self.get_input(key).copyfrom(value)

    def set_input_zero_copy(self, key: Key, value: Any) -> None:
        """Until it is set again, each run reads what `value` then holds, even if the argument was a weight."""
        name = self._name_of(key)
        old, elements = self._arguments[name], view_of(value)
        old._require_type_of(elements)
        self._arguments[name] = new = _Argument(elements, old.device, old._where, is_borrowed=True)
        new.readers.add(self)
        if old.is_weight:
            self._model = None

    def set_output_zero_copy(self, key: int, value: Any) -> None:
        old, elements = self.get_output(key), view_of(value)
        old._require_type_of(elements)
        self._outputs[key] = NDArray(elements, old.device, old._where)

    def adopt(self, weights: Mapping[str, Elements]) -> None:
        """Takes aligned arrays as weights without a copy, all or none. Names that the graph lacks are passed over."""
        pairs = [(argument, weights[name]) for name, argument in self._arguments.items() if name in weights]
        for argument, elements in pairs:
            argument._require_type_of(elements)
        for argument, elements in pairs:
            argument.become_weight(elements)

    def load_params(self, params_bytes: Bytes) -> None:
        weights = _native.read_tvm_params(bytes(params_bytes))
        self.adopt(weights)
        self._loaded.update(weights)

    def share_params(self, other: "Executor", params_bytes: Bytes) -> None:
        weights = {}
        for name in _native.read_tvm_params(bytes(params_bytes)).keys() & self._arguments.keys():
            weight = other._arguments[other._name_of(name)]
            if not weight.is_weight:
                raise bad_argument(weight._where, "it is no weight of the other executor", "call its load_params first")
            self._arguments[name]._require_type_of(weight._elements)
            weights[name] = weight
        self._arguments.update(weights)
        self._model = None

    def run(self) -> None:
        model = self._model or self._build()
        inputs = {}
        for spec in model.inputs:
            argument = self._arguments[spec.name]
            if not argument.is_set:
                warnings.warn(f"{argument._where} has not been set, and starts as zeros", stacklevel=3)
                argument.is_set = True
            inputs[spec.name] = argument._elements
        model.run(inputs, out=[output._elements for output in self._outputs])

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        cooldown_interval_ms: float = 0,
    ) -> Callable[..., BenchmarkResult]:
        """The times include Python's call, and the copies between the host and the devices."""
        function = self[func_name]
        return lambda *arguments: measure(
            lambda: function(*arguments), number, repeat, min_repeat_ms, cooldown_interval_ms
        )

    def _name_of(self, key: Key) -> str:
        if not isinstance(key, str):
            return self._names[_checked_index(key, len(self._names), "input")]
        if key not in self._arguments:
            raise bad_argument("", f"the model has no input {quote(key)}", suggest(key, self._arguments))
        return key

    def _build(self) -> Model:
        """The first device takes what the graph does not place, and the first of each type takes that type's nodes."""
        weights = {name: it for name, it in self._arguments.items() if it.is_weight}
        for argument in self._arguments.values():
            argument.readers.add(self)
        options = to_native(
            {
                "device": self._devices[0].name,
                "remap": {device.kind: device.name for device in reversed(self._devices)},
                "shapes": {name: it.shape for name, it in self._arguments.items() if name not in weights and it.is_set},
                "threads": int(os.environ.get("TVM_NUM_THREADS") or 0),
            }
        )
        arrays = {name: weight._elements for name, weight in weights.items() if weight.is_set}
        self._model = model = Model(self._graph.load(self._library, arrays, options))
        for note in model.notes:
            warnings.warn(note, stacklevel=4)
        return model


def _checked_index(index: int, count: int, role: str) -> int:
    if not 0 <= operator.index(index) < count:
        raise bad_argument("", f"the model has no {role} {index}", f"give an index from 0 to {count - 1}")
    return index
