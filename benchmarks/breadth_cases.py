"""Ten kinds of model, each with its inputs. None has a setting of its own for the search."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from common import Logits, load_classifier, load_tweets, normalised, read_photos
from planted import scenes
from torch import nn
from torch.nn import functional


@dataclass
class Case:
    """``problem`` says what a feature is and what replaces it; ``window`` is Occlusion's."""

    model: nn.Module
    x: torch.Tensor
    target: torch.Tensor | None
    activation: str | None = "softmax"
    problem: dict = field(default_factory=dict)
    layer: nn.Module | None = None
    window: tuple | None = None
    last_stage: nn.Module | None = None
    training: torch.Tensor | None = None
    cpu_batch: int = 64


class Apply(nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x):
        return self.function(self.model, x)


@torch.no_grad()
def predicted(model, x):
    return torch.cat([model(rows).argmax(1) for rows in x.split(8)])


def trained(model, x, y, loss, steps):
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    for step, batch in enumerate(torch.randint(len(x), (steps, 32))):
        optimiser.param_groups[0]["lr"] = 5e-3 * (1 - step / steps)
        optimiser.zero_grad()
        loss(model(x[batch]), y[batch]).backward()
        optimiser.step()
    return model.eval()


def last_stage(model):
    return [module for module in model.modules() if "Stage" in type(module).__name__][-1]


def resnet(arguments):
    model, (pixels, labels) = load_classifier("microsoft/resnet-18"), read_photos(arguments.photos)
    x, stage = normalised(pixels), last_stage(model)
    return Case(model, x, labels, window=(3, 32, 32), last_stage=stage, cpu_batch=8)


def vit(arguments):
    model, (pixels, labels) = (
        load_classifier("google/vit-base-patch16-224"),
        read_photos(arguments.photos),
    )
    return Case(model, 2 * pixels - 1, labels, window=(3, 48, 48), cpu_batch=2)


def large_image(arguments):
    """ResNet-18's top class for the photos, last first, enlarged to 512x512."""
    pixels, _ = read_photos(arguments.photos)
    x = normalised(functional.interpolate(pixels.flip(0), 512, mode="bicubic"))
    model = load_classifier("microsoft/resnet-18")
    stage = last_stage(model)
    return Case(model, x, predicted(model, x), window=(3, 96, 96), last_stage=stage, cpu_batch=3)


def volume(_arguments):
    """Noisy 32x32x32 volumes, in which a rod along one of the three axes is the class."""
    x, labels = 0.3 * torch.randn(1064, 1, 32, 32, 32), torch.randint(3, (1064,))
    for one, axis in zip(x, labels.tolist(), strict=True):
        corner = torch.randint(20, (3,)).tolist()
        one[(0, *(slice(at, at + (12 if i == axis else 4)) for i, at in enumerate(corner)))] += 1
    blocks = [
        part
        for before, after in ((1, 8), (8, 16), (16, 32))
        for part in (nn.Conv3d(before, after, 3, 2, 1), nn.BatchNorm3d(after), nn.ReLU())
    ]
    model = nn.Sequential(*blocks, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(32, 3))
    trained(model, x[64:], labels[64:], functional.cross_entropy, 120)
    extras = {"window": (1, 8, 8, 8), "last_stage": model[8], "training": x[64:]}
    return Case(model, x[:64], labels[:64], cpu_batch=16, **extras)


def sentiment(length, cpu_batch):
    """Tweets of exactly 20 tokens, or tweets joined and cut at 256."""

    def build(arguments):
        network, tokenizer, tweets = load_tweets(arguments.tweets)
        x = [ids[0] for ids in tweets if ids.shape[1] == length]
        if not x:
            joined = torch.cat([ids[0, 1:-1] for ids in tweets]).unfold(0, length - 2, 64)
            apart = torch.cat([joined[turn::4] for turn in range(4)])  # overlaps come last
            x = [torch.cat([tweets[0][0, :1], ids, tweets[0][0, -1:]]) for ids in apart]
        model, x = Logits(network).eval(), torch.stack(x)
        ends = torch.arange(length) % (length - 1) == 0
        problem = {"baselines": tokenizer.mask_token_id, "fixed": ends}
        layer = network.get_input_embeddings()
        return Case(
            model, x, predicted(model, x[:64]), problem=problem, layer=layer, cpu_batch=cpu_batch
        )

    return build


def next_token(_arguments):
    """The likeliest next token after 48 tokens of Python's own documentation."""
    from pydoc_data.topics import topics

    from transformers import AutoModelForCausalLM, AutoTokenizer

    network = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    prose = " ".join(" ".join(topics[name] for name in ("objects", "execmodel")).split())
    x = torch.tensor(tokenizer(prose, verbose=False).input_ids).unfold(0, 48, 48)[-64:]
    model = Apply(network, lambda m, ids: m(ids, logits_to_keep=1, use_cache=False).logits[:, 0])
    problem = {"baselines": tokenizer.encode(" ")[0]}
    layer = network.get_input_embeddings()
    return Case(model.eval(), x, predicted(model, x), problem=problem, layer=layer, cpu_batch=6)


def forecaster(_arguments):
    """96 steps of four noisy waves; the next value depends on three of them, at different lags."""
    time, shape = torch.arange(96).view(1, -1, 1), (2064, 1, 4)
    x = (time / (1 + 5 * torch.rand(shape)) + 7 * torch.rand(shape)).sin()
    x += 0.3 * torch.randn_like(x)
    y = x[:, -24:, 0].mean(1) * 2 + x[:, -8:, 1].mean(1) * x[:, -3, 2] + x[:, -1, 0]
    parts = nn.ModuleList([nn.LSTM(4, 64, batch_first=True), nn.Linear(64, 1)])
    model = Apply(parts, lambda m, rows: m[1](m[0](rows)[0][:, -1]))
    trained(model, x[64:], y[64:, None], functional.mse_loss, 400)
    target, problem = torch.zeros(64, dtype=torch.long), {"smooth_dims": 1}
    return Case(model, x[:64], target, None, problem, window=(4, 1), training=x[64:])


def wide_table(_arguments):
    from sklearn.datasets import make_classification

    x, y = make_classification(
        20_064, 500, n_informative=40, n_redundant=60, n_classes=4, random_state=0
    )
    x, y = torch.tensor(x / x.std(0)).float(), torch.tensor(y)
    layers = [nn.Linear(500, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4)]
    model = trained(nn.Sequential(*layers), x[64:], y[64:], functional.cross_entropy, 2000)
    return Case(model, x[:64], predicted(model, x[:64]), training=x[64:])


def segmentation(_arguments):
    """A dilated network labels each pixel of 64x64 scenes; explained is one region's mean logit."""
    x, labels, objects = scenes(3000, seed=0)
    maps = (objects[:, 0] > 0) * labels.view(-1, 1, 1)
    layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()]
    for dilation in (1, 2, 4):
        layers += [nn.Conv2d(16, 16, 3, 1, dilation, dilation), nn.BatchNorm2d(16), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Conv2d(16, 4, 1), nn.Upsample(scale_factor=2))
    trained(network, x[1000:], maps[1000:], functional.cross_entropy, 300)
    model = Apply(network, lambda m, rows: m(rows)[:, :, 21:42, 21:42].mean((2, 3))).eval()
    inside = maps[:1000, 21:42, 21:42].flatten(1).any(1)
    extras = {"window": (3, 6, 6), "last_stage": network[-3], "training": x[1000:]}
    return Case(model, x[:1000][inside], labels[:1000][inside], None, **extras)


CASES: dict[str, Callable] = {
    "ResNet-18": resnet,
    "ViT-B/16": vit,
    "512x512": large_image,
    "volume": volume,
    "DistilBERT-20": sentiment(20, cpu_batch=4),
    "DistilBERT-256": sentiment(256, cpu_batch=4),
    "distilgpt2": next_token,
    "LSTM": forecaster,
    "table-500": wide_table,
    "segmentation": segmentation,
}
