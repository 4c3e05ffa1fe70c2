"""The report, which is written again after each step so that a check that is cut short leaves one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "failed", "not run"]
    summary: str
    details: Sequence[str] = ()  # Blocks of Markdown.


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


class Report:
    def __init__(self, path: Path, rehearsal: bool) -> None:
        self.path = path
        self._rehearsal = rehearsal
        self._steps: dict[str, tuple[Outcome, float]] = {}
        path.unlink(missing_ok=True)

    def add(self, step: str, outcome: Outcome, seconds: float) -> None:
        print(f"{step}: {outcome.status} ({seconds:.0f} s). {outcome.summary}", flush=True)
        self._steps[step] = outcome, seconds
        self._write("The check did not end.")

    def failed(self, step: str) -> bool:
        return step in self._steps and self._steps[step][0].status == "failed"

    def finish(self) -> str:
        """Returns the verdict."""
        subject = "The rehearsal" if self._rehearsal else "The hardware check"
        statuses = {outcome.status for outcome, _ in self._steps.values()}
        ending = "FAILED" if "failed" in statuses else "passed" if statuses == {"passed"} else "passed the steps it ran"
        self._write(text := f"{subject} {ending}.")
        return text

    def _write(self, verdict: str) -> None:
        blocks = ["# Tandem's hardware check", verdict]
        if self._rehearsal:
            blocks[0] += ": a REHEARSAL"
            blocks.append("No GPU was used. Tandem ran on stand-ins and PyTorch on the CPU, so no speed is given.")
        rows = [[step, it.status, f"{seconds:.0f}", it.summary] for step, (it, seconds) in self._steps.items()]
        blocks.append(table(["Step", "Outcome", "Seconds", "Summary"], rows))
        for step, (outcome, _) in self._steps.items():
            if outcome.details:
                blocks += [f"## {step}", *outcome.details]
        self.path.write_text("\n\n".join(blocks) + "\n")
