"""All that the manual names exists, and its lists of pages, options and limits are whole."""

import re
import subprocess
import unittest

from pages import ROOT, Page, make_recipes, manual

from tests.python.tvm_files import BUILD


def help_of(*command):
    return subprocess.check_output([BUILD / "bin" / "tandem", *command, "--help"], encoding="utf-8")


def options_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text)) - {"-h", "--help"}


class References(unittest.TestCase):
    def test_links_lead_to_files_and_headings(self):
        for page in [*manual(), *(Page(str(path.relative_to(ROOT))) for path in ROOT.glob("tests/**/README.md"))]:
            for link in page.links:
                if link.startswith("https://"):
                    continue
                with self.subTest(f"{page.name}: {link}"):
                    file, _, anchor = link.partition("#")
                    target = (page.path.parent / file).resolve() if file else page.path
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, Page(str(target.relative_to(ROOT))).anchors)

    def test_named_sources_exist(self):
        floors = "|".join({path.name for path in ROOT.glob("[a-z]*") if path.is_dir()} - {"build", "dist"})
        for page in manual():
            for span in page.spans:
                if re.fullmatch(rf"({floors})/[\w./-]*", span):
                    with self.subTest(f"{page.name}: {span}"):
                        self.assertTrue((ROOT / span).exists())

    def test_named_targets_exist(self):
        for page in manual():
            commands = "\n".join(page.spans + [block.text for block in page.blocks])
            for target in re.findall(r"^(?:\$ )?make ([a-z][\w-]*)", commands, re.MULTILINE):
                with self.subTest(f"{page.name}: make {target}"):
                    self.assertIn(target, make_recipes())

    def test_the_readme_lists_every_page(self):
        listed = re.findall(r"\]\((.+?)\)", " ".join(row[0] for row in Page("README.md").rows("Manual")))
        self.assertCountEqual(listed, [page.name for page in manual() if page.name != "README.md"])

    def test_every_command_and_option_is_described(self):
        page = Page("docs/cli.md")

        def described(heading):
            return options_in(" ".join(row[0] for row in page.rows(heading)))

        commands = re.findall(r"^  ([a-z]+) ", help_of().partition("SUBCOMMANDS:")[2], re.MULTILINE)
        self.assertCountEqual(
            [f"tandem {name}" for name in commands], filter(re.compile("tandem ").match, page.headings)
        )
        for command in commands:
            with self.subTest(command):
                text = help_of(command)
                shared = described("Shared options") if "MODEL" in text else set()
                names = re.findall(r"^ +((?:-\w, +)?--[\w-]+)", text, re.MULTILINE)
                self.assertEqual(described(f"tandem {command}") | shared, options_in(" ".join(names)))

    def test_the_limits_are_those_of_the_code(self):
        def stated(cell):
            number, _, unit = cell.replace(",", "").partition(" ")
            return int(number) << {"": 0, "MiB": 20, "GiB": 30, "TiB": 40}[unit]

        def value(expression):
            return eval(re.sub(r"['U]", "", expression), {"scale_down": 0, "weight_bytes": 0})

        header = re.sub(r"std::\w+\{1\}", "1", (ROOT / "base" / "limits.h").read_text("utf-8"))
        limits = {unit: value(most) for most, unit in re.findall(r'\{([^{};"]+), "(.+?)"', header)}
        limits["bytes in a tensor"] = value(re.search(r"tensor_bytes = (.+?);", header)[1])
        self.assertEqual({unit: stated(most) for most, unit, _ in Page("docs/limits.md").rows("Sizes")}, limits)
