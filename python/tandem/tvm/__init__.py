"""What a script that runs a compiled model takes from the package `tvm`. See also `tandem.graph_executor`."""

from tandem._error import Error as TVMError
from tandem.tvm import module, nd, runtime
from tandem.tvm._device import context, cpu, cuda, device, ext_dev, gpu

__all__ = ["TVMError", "context", "cpu", "cuda", "device", "ext_dev", "gpu", "module", "nd", "runtime"]
