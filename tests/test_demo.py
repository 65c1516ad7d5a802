"""The README's first command, on a tiny model so that nothing is downloaded."""

import runpy
import sys
from pathlib import Path

import pytest
import transformers
from PIL import Image
from toys import seeded

DEMO = Path(__file__).parents[1] / "tutorials" / "demo.py"


def run_demo(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["demo.py", *map(str, arguments)])
    runpy.run_path(str(DEMO), run_name="__main__")


def test_the_demo_prints_its_sets_beside_grad_cams_and_saves_a_picture(
    tmp_path, monkeypatch, capsys
):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    model = seeded(lambda: transformers.ResNetForImageClassification(config))
    model.save_pretrained(tmp_path)
    run_demo(monkeypatch, "--model", tmp_path, "--output", tmp_path / "sets.png")
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "%" in line]
    assert [row[0] for row in rows] == [
        "sufficient",
        "Grad-CAM,",
        "necessary",
        "Grad-CAM,",
        "unified",
    ]
    assert Image.open(tmp_path / "sets.png").width > 500


def test_a_model_that_cannot_be_loaded_is_said_plainly(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="Could not download or load the model"):
        run_demo(monkeypatch, "--model", tmp_path)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "cause"),
    [
        ("I;16", 30000, "grey.png", "16-bit"),
        ("F", 0.5, "float.tiff", "float"),
        ("RGBA", (0, 0, 0, 0), "drawing.png", "transparent"),
        ("LA", (0, 100), "grey.png", "transparent"),
    ],
)
def test_a_photo_that_rgb_would_spoil_is_refused_by_name(tmp_path, mode, colour, name, cause):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    with pytest.raises(SystemExit, match=cause):
        runpy.run_path(str(DEMO))["load_photo"](tmp_path / name)


def test_an_opaque_alpha_channel_changes_nothing(tmp_path):
    load = runpy.run_path(str(DEMO))["load_photo"]
    for mode in ("RGB", "RGBA"):
        Image.new("RGB", (8, 8), (200, 90, 10)).convert(mode).save(tmp_path / f"{mode}.png")
    assert load(tmp_path / "RGB.png").equal(load(tmp_path / "RGBA.png"))
