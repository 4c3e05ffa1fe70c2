"""Gets what the classify example reads: pretrained ResNet-50, its labels, and a photograph as a PPM file."""

import argparse
from pathlib import Path

from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image
from timm.data import ImageNetInfo

from bench.models import MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets model.onnx, labels.txt and photo.ppm")
    parser.add_argument("photo", nargs="?", help="in any common format (default: a palace that scikit-learn ships)")
    args = parser.parse_args()

    try:
        photo = Image.open(args.photo) if args.photo else Image.fromarray(load_sample_image("china.jpg"))
    except OSError as error:
        parser.exit(1, f"{error}\n")
    args.folder.mkdir(parents=True, exist_ok=True)
    ImageOps.exif_transpose(photo).convert("RGB").save(args.folder / "photo.ppm")
    (args.folder / "labels.txt").write_text("\n".join(ImageNetInfo().label_descriptions()))
    (args.folder / "model.onnx").unlink(missing_ok=True)
    (args.folder / "model.onnx").symlink_to(MODELS["resnet50"].onnx_file().resolve())


if __name__ == "__main__":
    main()
