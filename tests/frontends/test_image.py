"""``image.explain``: pictures as people have them, class names and the plot."""

import io
from functools import partial
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from captum_suffnec import Explanation, NecessaryMask, image, survey, visualization

LABELS = {0: "plain", 1: "red spot, blot", 2: "Crane", 3: "crane, hoist"}
PROCESSOR = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
SEARCH = {"alpha": 0, "robust": False, "feature_mask": torch.arange(4).view(2, 2)}
SEARCH["feature_mask"] = SEARCH["feature_mask"].repeat_interleave(8, 0).repeat_interleave(8, 1)


class Spots(torch.nn.Module):
    """Says class 1 where the first channel exceeds the last."""

    def __init__(self, **config):
        super().__init__()
        self.config = SimpleNamespace(id2label=LABELS, **config)
        self.weight = torch.nn.Parameter(torch.tensor([0.0, 40, 0, 0]))

    def forward(self, x):
        red = (x[:, 0] - x[:, -1]).relu().mean((1, 2))
        return red.unsqueeze(1) * self.weight + self.weight.new_tensor([3, 0, -1, -2])


def spotted(width=32, height=32):
    """White, with a red quarter at the top left."""
    picture = Image.new("RGB", (width, height), "white")
    picture.paste((255, 0, 0), (0, 0, width // 2, height // 2))
    return picture


def explain(images, model=None, processor=PROCESSOR, **keywords):
    return image.explain(model or Spots(), processor, images, **SEARCH | keywords)


def test_it_equals_the_class_on_the_processors_tensor():
    result = explain(spotted(), robust=None, feature_mask=None)
    x = PROCESSOR(spotted(), return_tensors="pt").pixel_values
    plain = NecessaryMask(Spots(), activation="softmax").explain(x)
    assert result.pixel_values.equal(x) and result.mask.equal(plain.mask)
    assert (result.target.tolist(), result.labels) == ([1], ["red spot, blot"])
    assert "red spot, blot" in str(result)


def test_pictures_of_every_form_give_the_same_set(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone stores a photo that was taken upright
    spotted().rotate(90).save(tmp_path / "turned.png", exif=exif)
    clear = Image.new("RGBA", (32, 32), (255, 0, 0, 0))  # red everywhere, under the alpha
    clear.paste((255, 0, 0, 255), (0, 0, 16, 16))
    clear.convert("P").save(tmp_path / "palette.png")
    forms = [
        tmp_path / "turned.png",
        str(tmp_path / "palette.png"),
        Image.open(tmp_path / "turned.png"),
        io.BytesIO((tmp_path / "turned.png").read_bytes()),
        clear,
        np.array(clear),
        spotted().convert("CMYK"),
        spotted(64, 40),
    ]
    result, clean = explain(iter(forms)), explain(np.array(spotted()))
    assert clean.mask[0, 0].equal(SEARCH["feature_mask"] == 0)
    assert (result.mask == clean.mask).all()
    assert (result.pixel_values - clean.pixel_values).abs().mean((1, 2, 3)).max() < 0.02


def test_grey_pictures_keep_their_level_at_any_depth():
    deep = Image.fromarray(np.full((8, 8), 51 * 257, np.uint16))
    forms = [Image.new("L", (8, 8), 51), Image.new("LA", (8, 8), (51, 255)), deep]
    assert (explain(forms).pixel_values + 0.6).abs().max() < 1e-6


def shown(figure, panel):
    picture = figure.axes[panel].images[0].get_array()
    plt.close(figure)
    return picture


@pytest.mark.parametrize(
    "processor",
    [
        transformers.ViTImageProcessorPil(size=16, image_mean=[0.1, 0.5, 0.9], image_std=[1, 2, 3]),
        transformers.ViTImageProcessorPil(size=16, do_rescale=False, do_normalize=False),
        transformers.MobileViTImageProcessorPil(size=16, crop_size=16),
    ],
    ids=["normalised", "bytes", "BGR"],
)
def test_the_plot_has_the_pictures_own_colours(processor):
    result = explain(Image.new("RGB", (20, 20), (204, 102, 51)), processor=processor)
    for figure in (result.plot(), visualization.plot_image({"ours": result})):
        untouched = shown(figure, 2)[~result.mask[0, 0]] if result.size < 4 else shown(figure, 1)[0]
        np.testing.assert_allclose(untouched[0], [0.8, 0.4, 0.2], atol=1e-4)


def test_a_model_of_one_channel_gets_one():
    processor = transformers.ViTImageProcessorPil(size=16, image_mean=[0.5], image_std=[0.5])
    result = explain(spotted(), Spots(num_channels=1), processor)
    assert result.mask.shape == (1, 1, 16, 16)
    np.testing.assert_allclose(shown(result.plot(), 2)[-1, -1], [1, 1, 1], atol=1e-4)


def test_the_plot_has_a_row_for_each_image_also_after_a_save(tmp_path):
    explain([spotted(), spotted()], Spots().double(), target=["blot", 0]).save(tmp_path / "sets")
    result = Explanation.load(tmp_path / "sets")
    titles = [axis.get_title() for axis in result.plot().axes[::3]]
    assert "necessary for red spot" in titles[0] and "necessary for plain" in titles[1]
    assert len(result.plot(1).axes) == 3
    plt.close("all")


@pytest.mark.parametrize(
    ("target", "index"), [("Blot ", 1), ("red spot, blot", 1), ("Crane", 2), (-1, 3)]
)
def test_a_class_goes_by_any_of_its_names(target, index):
    assert explain(spotted(), target=target).target.tolist() == [index]


def test_a_rival_goes_by_name_too():
    result = explain(spotted(), goal="decision", rival="Plain")
    assert result.size == 1 and result.removed_decision == 0


def test_files_are_surveyed_and_known_by_their_content(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for file in files:
        spotted().save(file)
    run = partial(survey, explain, files, tmp_path / "run", batch_size=2)
    assert run().frequency("blot")[0].equal((SEARCH["feature_mask"] == 0).float())
    assert len(run()[2].plot().axes) == 3
    plt.close("all")
    spotted().rotate(90).save(files[2])
    with pytest.raises(ValueError, match="other data"):
        run()


@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        ({"target": "spot"}, ValueError, "like it include 'red spot"),
        ({"target": "crane"}, ValueError, r"classes 2 \('Crane'\) and 3"),
        ({"target": [0, 1]}, ValueError, "2 entries for 1"),
        ({"images": []}, ValueError, "empty"),
        ({"images": "absent.jpg"}, FileNotFoundError, r"images\[0\] is 'absent.jpg'"),
        ({"images": [spotted(), __file__]}, ValueError, r"images\[1\] cannot be read"),
        ({"images": [None]}, TypeError, "got NoneType"),
        ({"images": np.zeros((8, 8, 3))}, TypeError, "got float64"),
        ({"images": torch.zeros(1, 3, 8, 8)}, TypeError, "use UnifiedMask"),
        ({"images": Image.new("F", (8, 8))}, ValueError, "float pixels"),
        ({"model": "microsoft/resnet-18"}, TypeError, "from_pretrained"),
        ({"processor": None}, TypeError, "AutoImageProcessor"),
        (
            {
                "images": [spotted(), spotted(8, 8)],
                "processor": transformers.ViTImageProcessorPil(do_resize=False),
            },
            ValueError,
            "one by one",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(keywords, error, cause):
    with pytest.raises(error, match=cause):
        explain(**{"images": spotted()} | keywords)
