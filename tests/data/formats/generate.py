"""Writes the files in this folder with NumPy, safetensors and ONNX, so that no test trusts Tandem's own writers."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

HERE = Path(__file__).parent
DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]


def sample(dtype):
    """0, 1, 2, 3 and the ends of the type's range."""
    if dtype == "bool":
        return np.array([[0, 1, 1], [1, 0, 1]], dtype)
    limits = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    return np.array([[0, 1, 2], [3, limits.min, limits.max]], dtype)


def write_arrays():
    for dtype in DTYPES:
        np.save(HERE / f"{dtype}.npy", sample(dtype))
    counting = np.arange(24, dtype="<i4").reshape(2, 3, 4)
    forms = {
        "fortran": (np.asfortranarray(counting), (1, 0)),
        "big_endian": (counting.astype(">i4"), (1, 0)),
        "version2": (counting, (2, 0)),
        "version3_fortran_big_endian": (np.asfortranarray(counting.astype(">i4")), (3, 0)),
    }
    for name, (array, version) in forms.items():
        with (HERE / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
    save_file({dtype: sample(dtype) for dtype in DTYPES}, HERE / "types.safetensors", metadata={"by": "generate.py"})


def write_onnx():
    """Each sample in raw data, in its typed field and in an external file, as the outputs of one model."""
    tensors = []
    external = b""
    for dtype in DTYPES:
        array = sample(dtype)
        raw = numpy_helper.from_array(array, f"raw_{dtype}")
        outside = numpy_helper.from_array(array, f"external_{dtype}")
        onnx.external_data_helper.set_external_data(outside, "types.bin", len(external), array.nbytes)
        external += outside.raw_data
        outside.ClearField("raw_data")
        tensors += [raw, outside, helper.make_tensor(f"typed_{dtype}", raw.data_type, array.shape, array)]
    outputs = [helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims) for tensor in tensors]
    model = helper.make_model(helper.make_graph([], "types", [], outputs, tensors))
    (HERE / "types.onnx").write_bytes(model.SerializeToString())
    (HERE / "types.bin").write_bytes(external)
    (HERE / "float32.pb").write_bytes(numpy_helper.from_array(sample("float32"), "x").SerializeToString())


if __name__ == "__main__":
    write_arrays()
    write_onnx()
