from dataclasses import dataclass

from tandem import _native


@dataclass(frozen=True)
class Device:
    name: str
    available: bool
    description: str
    """What it is, or why it is missing."""


def devices() -> list[Device]:
    """The devices that this build knows of, present or not."""
    return [Device(*row) for row in _native.devices()]
