"""The calls of `tvm.contrib.graph_executor`, for scripts that were written for TVM. New code has `tandem.load`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tandem._model import Bytes
from tandem.tvm._device import Device
from tandem.tvm._executor import Executor, Key
from tandem.tvm._timing import BenchmarkResult, measure
from tandem.tvm.nd import NDArray
from tandem.tvm.runtime import Module

__all__ = ["GraphModule", "create"]


class GraphModule:
    """Builds its model at the first run, and again after a weight is set. Serves one thread at a time."""

    def __init__(self, module: Executor) -> None:
        self.module = module

    def __getitem__(self, key: str) -> Callable[..., Any]:
        return self.module[key]

    def set_input(self, key: Key | None = None, value: Any = None, **params: Any) -> None:
        """Copies. An unknown `key` is an error; unknown keywords are passed over, as folded weights leave many."""
        self._set_each(self.module.set_input, key, value, params)

    def set_input_zero_copy(self, key: Key | None = None, value: Any = None, **params: Any) -> None:
        self._set_each(self.module.set_input_zero_copy, key, value, params)

    def set_output_zero_copy(self, key: int, value: Any) -> None:
        self.module.set_output_zero_copy(key, value)

    def run(self, **input_dict: Any) -> None:
        self._set_each(self.module.set_input, None, None, input_dict)
        self.module.run()

    def get_num_inputs(self) -> int:
        """Counts the weights too."""
        return self.module.get_num_inputs()

    def get_num_outputs(self) -> int:
        return self.module.get_num_outputs()

    def get_input_index(self, name: str) -> int:
        """-1 for an unknown name."""
        return self.module.get_input_index(name)

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """The shapes and element types of all that `load_params` did not give."""
        info = self.module.get_input_info()
        return info["shape"], info["dtype"]

    def get_input(self, index: Key, out: NDArray | None = None) -> NDArray:
        argument = self.module.get_input(index)
        return argument if out is None else argument.copyto(out)

    def get_output(self, index: int, out: NDArray | None = None) -> NDArray:
        """Without `out`, a view that the next run overwrites."""
        return self.module.get_output(index, out)

    def load_params(self, params_bytes: Bytes) -> None:
        self.module.load_params(params_bytes)

    def share_params(self, other: "GraphModule", params_bytes: Bytes) -> None:
        """Takes the other's weights of the names in `params_bytes`."""
        self.module.share_params(other.module, params_bytes)

    def benchmark(
        self,
        device: Device,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        **inputs: Any,
    ) -> BenchmarkResult:
        """The times include the copies between the host and the devices, and with `end_to_end` also `set_input`."""
        self._set_each(self.module.set_input, None, None, inputs)
        call = (lambda: self.run(**inputs)) if end_to_end else self.module[func_name]
        return measure(call, number, repeat, min_repeat_ms or 0, cooldown_interval_ms)

    def _set_each(
        self, setter: Callable[[Key, Any], None], key: Key | None, value: Any, named: Mapping[str, Any]
    ) -> None:
        if key is not None:
            setter(key, value)
        for name, array in named.items():
            if self.module.get_input_index(name) >= 0:
                setter(name, array)


def create(graph_json_str: str, libmod: Module, device: Device | Sequence[Device]) -> GraphModule:
    """The executor has no weights until `load_params` or `set_input` gives them."""
    devices = tuple(device) if isinstance(device, list | tuple) else (device,)
    return GraphModule(Executor(graph_json_str, libmod._library, devices))
