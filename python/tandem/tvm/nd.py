"""`tvm.nd`. The elements are always on the host, and a run copies them to the devices that read them."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tandem._error import Error, bad_argument
from tandem.tvm._device import Device, cpu

__all__ = ["NDArray", "array", "empty", "from_dlpack"]

Elements: TypeAlias = np.ndarray[tuple[int, ...], np.dtype[Any]]

_ALIGNMENT = 128  # What lets TVM's code use an array where it is.


def aligned_zeros(shape: Sequence[int], dtype: DTypeLike) -> Elements:
    if isinstance(dtype, str) and dtype == "bfloat16":
        raise Error("unsupported", "", "NumPy has no bfloat16", "use tandem.load, with PyTorch's tensors")
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def _type_name(elements: "Elements | NDArray") -> str:
    return f"{elements.dtype}[{','.join(map(str, elements.shape))}]"


class _Capsule:
    """NumPy takes no bare capsule, which is what `to_dlpack` gives."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def view_of(value: Any) -> Elements:
    """The memory of any array on the host, or of a DLPack capsule."""
    if isinstance(value, NDArray):
        return value._elements
    if isinstance(value, np.ndarray):
        return value
    try:
        return np.from_dlpack(value if hasattr(value, "__dlpack__") else _Capsule(value))
    except (BufferError, RuntimeError, ValueError) as error:
        cause = f"this {type(value).__name__} cannot be used without a copy: {error}"
        raise bad_argument("", cause, "give an array on the CPU, or copy it with nd.array") from error


class NDArray:
    def __init__(self, elements: Elements, device: Device | None = None, where: str = "") -> None:
        self._elements = elements
        self._where = where
        self.device = self.ctx = device or cpu()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._elements.shape

    @property
    def dtype(self) -> str:
        return self._elements.dtype.name

    def numpy(self) -> Elements:
        """A copy."""
        return self._elements.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> "NDArray":
        """As in TVM, anything but an NDArray is converted to this one's element type."""
        self._store(self._fitted(source_array))
        return self

    def copyto(self, target: "NDArray | Device") -> "NDArray":
        return array(self, target) if isinstance(target, Device) else target.copyfrom(self)

    def __setitem__(self, key: slice, value: Any) -> None:
        if key != slice(None):
            raise bad_argument(self._where, "only the whole array can be set", "assign to [:]")
        self.copyfrom(value)

    def __dlpack__(self, **options: Any) -> Any:
        return self._elements.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._elements.__dlpack_device__()

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __repr__(self) -> str:
        return f"<tandem.tvm.nd.NDArray {_type_name(self)}, {self.device}>\n{self._elements!r}"

    def _fitted(self, source: Any) -> Elements:
        try:
            elements = view_of(source) if isinstance(source, NDArray) else np.asarray(source, self._elements.dtype)
        except (TypeError, ValueError) as error:
            raise bad_argument(self._where, str(error), f"give an array of {_type_name(self)}") from error
        self._require_type_of(elements)
        return elements

    def _require_type_of(self, elements: Elements) -> None:
        if (elements.shape, elements.dtype) != (self._elements.shape, self._elements.dtype):
            cause = f"it is {_type_name(self)}, but was given {_type_name(elements)}"
            raise bad_argument(self._where, cause, "give an array of that type and shape")

    def _store(self, elements: Elements) -> None:
        self._elements[...] = elements


def empty(
    shape: int | Sequence[int], dtype: str = "float32", device: Device | None = None, ctx: Device | None = None
) -> NDArray:
    """`ctx` is the name that `device` had up to TVM 0.7."""
    return NDArray(aligned_zeros((shape,) if isinstance(shape, int) else shape, dtype), device or ctx)


def array(arr: Any, device: Device | None = None, ctx: Device | None = None) -> NDArray:
    """A copy."""
    source = view_of(arr) if isinstance(arr, NDArray) else np.asarray(arr)
    return empty(source.shape, source.dtype.name, device, ctx).copyfrom(source)


def from_dlpack(dltensor: Any) -> NDArray:
    """A view of an array on the host. That of a bare capsule is read-only."""
    return NDArray(view_of(dltensor))
