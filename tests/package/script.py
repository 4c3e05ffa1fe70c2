"""Imports packages in the given order, has each do its work, and prints what the process has then loaded."""

import importlib
import json
import sys
from pathlib import Path

digits, pitfall = map(Path, sys.argv[1:3])
modules = {name: importlib.import_module(name) for name in sys.argv[3:]}
tandem, np = modules["tandem"], importlib.import_module("numpy")

images = np.load(digits / "images.npy")
model = tandem.load(digits / "model.json", remap={"cuda": "sim"}, threads=2)
np.testing.assert_allclose(model.run(images=images)[0], np.load(digits / "probabilities.npy"), rtol=1e-4)

convolutions = tandem.load(pitfall / "model.onnx", threads=2)
(spec,) = convolutions.inputs
x = np.random.default_rng(0).standard_normal(spec.shape, np.float32)
results = convolutions.run({spec.name: x})

try:
    tandem.load(b"not a model")
except tandem.Error:
    pass
else:
    sys.exit("no error crossed")

if onnxruntime := modules.get("onnxruntime"):
    expected = onnxruntime.InferenceSession(pitfall / "model.onnx").run(None, {spec.name: x})
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-4)

if onnx := modules.get("onnx"):
    onnx.checker.check_model(pitfall / "model.onnx", full_check=True)

if torch := modules.get("torch"):
    assert torch.nn.functional.conv2d(torch.ones(8, 16, 64, 64), torch.ones(16, 16, 3, 3)).unique().tolist() == [144]
    labels = np.asarray(model.run(images=torch.from_numpy(images))[0]).argmax(axis=1)
    np.testing.assert_array_equal(labels, np.load(digits / "probabilities.npy").argmax(axis=1))

devices = str(tandem.devices())
files = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
print(json.dumps({"loaded": sorted(file for file in files if ".so" in file), "devices": devices}))
