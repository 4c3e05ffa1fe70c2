from tests.python.support import ROOT, code_blocks


def test_the_readme_runs_an_onnx_file(monkeypatch):
    monkeypatch.chdir(ROOT / "tests" / "data" / "readme")  # y = max(2x, 0), and x is 1, -2, 3, -4.
    names = {}
    (block,) = code_blocks(ROOT / "README.md")
    exec(block, names)
    assert names["outputs"]["y"].ravel().tolist() == [2, 0, 6, 0]
