"""`tvm.module`, as it was up to TVM 0.6."""

from tandem.tvm.runtime import load_module as load

__all__ = ["load"]
