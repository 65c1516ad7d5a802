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


def save_model(folder):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    model = seeded(lambda: transformers.ResNetForImageClassification(config))
    model.save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}).save_pretrained(folder)


def test_the_demo_prints_its_sets_beside_grad_cams_and_saves_a_picture(
    tmp_path, monkeypatch, capsys
):
    save_model(tmp_path)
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


def test_a_photo_that_cannot_be_read_is_said_plainly(tmp_path, monkeypatch):
    save_model(tmp_path)
    with pytest.raises(SystemExit, match="cannot be read as an image"):
        run_demo(monkeypatch, "--model", tmp_path, "--photo", tmp_path / "config.json")
