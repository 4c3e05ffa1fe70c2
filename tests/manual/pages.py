"""Reads the manual's Markdown."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FENCE = re.compile(r"^ *```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)


class Block(NamedTuple):
    info: str  # What follows the opening fence: a language, and perhaps a label.
    text: str
    line: int

    @property
    def language(self):
        return self.info.partition(" ")[0]

    @property
    def label(self):
        return self.info.partition(" ")[2]


class Page:
    def __init__(self, name):
        self.name = name
        self.path = ROOT / name
        self.text = self.path.read_text(encoding="utf-8")
        self.prose = FENCE.sub("", self.text)
        self.blocks = [
            Block(fence[1], fence[2], self.text.count("\n", 0, fence.start()) + 1)
            for fence in FENCE.finditer(self.text)
        ]
        self.spans = re.findall(r"`([^`]+)`", self.prose)
        self.links = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]+`", "", self.prose))
        self.headings = re.findall(r"^#+ (.+)", self.prose, re.MULTILINE)
        self.anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in self.headings]

    def section(self, heading):
        """The prose from this heading to the next."""
        return re.split(r"^#+ ", self.prose.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]

    def rows(self, heading):
        """The cells of the tables in a section, without their headers."""
        bodies = re.findall(r"^\|[-:|]+\n((?:\|.*\n)+)", self.section(heading), re.MULTILINE)
        return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in "".join(bodies).splitlines()]


def manual():
    paths = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")]
    return [Page(path.relative_to(ROOT).as_posix()) for path in sorted(paths)]


def make_recipes():
    """The lines of each target of the Makefile."""
    rules = re.findall(r"^([a-z][\w-]*):(?!=).*\n((?:\t.*\n)*)", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    return {target: [line.strip() for line in recipe.splitlines()] for target, recipe in rules}
