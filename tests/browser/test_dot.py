"""Graphviz reads what --dot writes."""

from pathlib import Path
from xml.etree import ElementTree

from bench.program import TANDEM, output_of
from tests.browser.graphs import AWKWARD_NAMES, DIGITS, as_shown, write_chain

SVG = "{http://www.w3.org/2000/svg}"


def render(model: Path, folder: Path) -> tuple[list[list[str]], int]:
    """The lines of each box as Graphviz draws them, and the number of edges."""
    output_of(TANDEM, "plan", model, "--dot", folder / "plan.dot")
    picture = ElementTree.fromstring(output_of("dot", "-Tsvg", folder / "plan.dot"))
    boxes = picture.findall(f".//{SVG}g[@class='node']")
    lines = [[text.text or "" for text in box.iter(f"{SVG}text")] for box in boxes]
    return lines, len(picture.findall(f".//{SVG}g[@class='edge']"))


def test_a_box_has_its_fused_nodes_its_device_and_its_reason(tmp_path: Path) -> None:
    boxes, _ = render(DIGITS, tmp_path)
    fused = ["first_conv (Conv)", "first_norm (BatchNormalization)"]
    assert [*fused, "cuda:0: cudnn:conv", "pinned in the file"] in boxes
    assert ["stem_relu", "copy 96.0 KiB", "cpu:0 to cuda:0"] in boxes


def test_names_stay_text(tmp_path: Path) -> None:
    boxes, edges = render(write_chain(tmp_path / "model.json", AWKWARD_NAMES), tmp_path)
    assert [box[0] for box in boxes if "(Softmax)" in box[0]] == [f"{as_shown(n)} (Softmax)" for n in AWKWARD_NAMES]
    assert edges == len(boxes) - 1


def test_a_very_long_name_is_cut_between_characters(tmp_path: Path) -> None:
    longest = "層" * (16_384 // 3)  # The limit counts bytes.
    boxes, _ = render(write_chain(tmp_path / "model.json", [longest, "y"]), tmp_path)
    assert "層" * 160 + "..." in [box[0] for box in boxes]
