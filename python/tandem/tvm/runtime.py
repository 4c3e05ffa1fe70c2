"""`tvm.runtime`."""

from collections.abc import Callable
from typing import Any

from tandem import _native
from tandem._error import bad_argument, quote
from tandem._model import Bytes
from tandem._options import Path
from tandem.tvm._device import Device, cpu, cuda, device
from tandem.tvm._executor import Executor
from tandem.tvm.nd import NDArray, array

__all__ = ["Device", "Module", "NDArray", "cpu", "cuda", "device", "load_module", "load_param_dict"]


class Module:
    """A library from `export_library`. Its code is loaded at an executor's first run."""

    def __init__(self, library: _native.TvmLibrary) -> None:
        self._library = library

    def __getitem__(self, name: str) -> Callable[..., Any]:
        graph = self._library.graph()
        if not graph:
            raise bad_argument("", "the library holds no graph", "give it to graph_executor.create, with the graph")
        if name == "get_graph_json":
            return self._library.graph
        if name == "get_graph_params":
            return lambda: {name: array(weight) for name, weight in self._library.weights().items()}
        if name == "default" or f'"tvmgen_{name}_' in graph:
            return self._create
        raise bad_argument("", f"the library has no model {quote(name)}", 'use "default"')

    def _create(self, *devices: Device) -> Executor:
        executor = Executor(self._library.graph(), self._library, devices)
        executor.adopt(self._library.weights())
        return executor


def load_module(path: Path) -> Module:
    """A library is code, and runs with all your rights."""
    return Module(_native.read_tvm_library(path))


def load_param_dict(param_bytes: Bytes) -> dict[str, NDArray]:
    return {name: NDArray(weight) for name, weight in _native.read_tvm_params(bytes(param_bytes)).items()}
