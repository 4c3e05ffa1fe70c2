"""The networks, precisions and batches that are checked and timed."""

from typing import NamedTuple


class Case(NamedTuple):
    network: str
    batch: int
    precision: str

    @property
    def name(self) -> str:
        return f"{self.network}, batch {self.batch}, {self.precision}"

    @property
    def file_name(self) -> str:
        """Cases that differ only in precision share it."""
        return f"{self.network}-{self.batch}.onnx"

    @property
    def tolerance(self) -> float:
        """As in `tandem check`."""
        return 1e-4 if self.precision == "fp32" else 2e-2


# The most telling first.
CASES = [
    Case("resnet50", 1, "fp16"),
    Case("encoder", 1, "fp16"),
    Case("decoder", 1, "fp16"),
    Case("resnet50", 32, "fp16"),
    Case("encoder", 32, "fp16"),
    Case("resnet50", 1, "fp32"),
    Case("encoder", 1, "fp32"),
    Case("decoder", 1, "fp32"),
    Case("resnet50", 32, "fp32"),
    Case("resnet50", 32, "tf32"),
    Case("encoder", 32, "tf32"),
]
