"""The cases in which Tandem races PyTorch, and what each one finds."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass(frozen=True)
class Heat:
    precision: str
    batch: int

    @property
    def name(self) -> str:
        return f"{self.precision}, batch {self.batch}"

    @property
    def tolerance(self) -> float:
        """As in `tandem check`."""
        return 1e-4 if self.precision == "fp32" else 2e-2


def heats(rehearsal: bool) -> list[Heat]:
    return [Heat(precision, batch) for batch in (1, 2 if rehearsal else 32) for precision in ("fp32", "tf32", "fp16")]


class Times(NamedTuple):
    tandem_ms: float
    pytorch_ms: float
    speed: float


@dataclass(frozen=True)
class Result:
    error: float
    pytorch_error: float
    kernels: str
    load_ms: float
    pytorch_layout: str
    times: dict[str, Times]  # By where the tensors lie: "device" or "host". Empty in a rehearsal.

    def save(self, folder: Path) -> None:
        (folder / "result.json").write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> "Result | None":
        if not (file := folder / "result.json").exists():
            return None
        fields = json.loads(file.read_text())
        return Result(**fields | {"times": {place: Times(*times) for place, times in fields["times"].items()}})
