from dataclasses import dataclass

from tandem._devices import devices
from tandem._error import Error, quote

_CODES = {"cpu": 1, "llvm": 1, "c": 1, "cuda": 2, "gpu": 2, "nvptx": 2, "ext_dev": 12}
_KINDS = {1: "cpu", 2: "cuda", 12: "sim"}


@dataclass(frozen=True)
class Device:
    device_type: int
    device_id: int = 0

    @property
    def kind(self) -> str:
        """Tandem's name for the type."""
        return _KINDS[self.device_type]

    @property
    def name(self) -> str:
        """Tandem's name for the device."""
        return f"{self.kind}:{0 if self.kind == 'cpu' else self.device_id}"

    @property
    def exist(self) -> bool:
        return self.kind == "sim" or any(known.name == self.name and known.available for known in devices())

    def sync(self) -> None:
        """There is nothing to wait for: a run has ended when it returns."""

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


def device(dev_type: str | int, dev_id: int = 0) -> Device:
    """Takes a DLPack code, a device's name, or a target such as "llvm -mcpu=skylake"."""
    name, _, index = str(dev_type).partition(" ")[0].partition(":")
    code = dev_type if isinstance(dev_type, int) else _CODES.get(name)
    if code not in _KINDS:
        raise Error("unsupported", "", f"Tandem has no device {quote(dev_type)}", "use cpu, cuda or ext_dev")
    return Device(code, int(index or dev_id))


def cpu(dev_id: int = 0) -> Device:
    return device("cpu", dev_id)


def cuda(dev_id: int = 0) -> Device:
    return device("cuda", dev_id)


def ext_dev(dev_id: int = 0) -> Device:
    """Tandem's simulated accelerator."""
    return device("ext_dev", dev_id)


gpu = cuda
context = device
