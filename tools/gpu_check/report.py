"""The report, which is written again after each step so that a check that is cut short leaves one."""

import datetime
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

# "failed" is for wrong answers, errors and hangs. "slow" is for right answers that miss a target of speed.
Status = Literal["failed", "unfinished", "slow", "passed", "not run"]


@dataclass(frozen=True)
class Outcome:
    status: Status
    summary: str
    details: Sequence[str] = ()  # Blocks of Markdown.
    data: Mapping[str, Any] = field(default_factory=dict)  # For results.json.


def status_of(*, failed: object, unfinished: object = False, slow: object = False) -> Status:
    return "failed" if failed else "unfinished" if unfinished else "slow" if slow else "passed"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [[cell.replace("|", r"\|") for cell in cells] for cells in [header, ["---"] * len(header), *rows]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


class Report:
    def __init__(self, folder: Path, rehearsal: bool) -> None:
        self.path = folder / "report.md"
        self._rehearsal = rehearsal
        self._steps: dict[str, tuple[Outcome, float]] = {}
        self._write("The check did not end.")

    def add(self, step: str, outcome: Outcome, seconds: float) -> None:
        print(f"{step}: {outcome.status} ({seconds:.0f} s). {outcome.summary}", flush=True)
        self._steps[step] = outcome, seconds
        self._write("The check did not end.")

    def failed(self, step: str) -> bool:
        return step in self._steps and self._steps[step][0].status == "failed"

    def finish(self) -> tuple[str, int]:
        """Returns the verdict and the exit status."""

        def steps_that_are(status: Status) -> str:
            return ", ".join(step for step, (outcome, _) in self._steps.items() if outcome.status == status)

        failed, slow, unfinished = steps_that_are("failed"), steps_that_are("slow"), steps_that_are("unfinished")
        verdict = "The rehearsal" if self._rehearsal else "The hardware check"
        verdict += f" FAILED in: {failed}." if failed else " found no wrong answer."
        verdict += f" Speed was missed in: {slow}." if slow else ""
        verdict += f" Time ran out in: {unfinished}; give --steps fewer of them." if unfinished else ""
        self._write(verdict)
        return verdict, 1 if failed else 3 if slow or unfinished else 0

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
        self.path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
        steps = {step: {"status": it.status, **it.data} for step, (it, _) in self._steps.items()}
        results = {"date": str(datetime.date.today()), "rehearsal": self._rehearsal, "steps": steps}
        self.path.with_name("results.json").write_text(json.dumps(results))
