"""Figure 4 of Bharti et al. on photos, through metrics.compare, and an audit of our sets."""

from pathlib import Path

from common import load_photos, photo_arguments
from images import MASKS, peer_methods

from captum_suffnec import metrics


def main():
    parser = photo_arguments(__doc__, count=64)
    parser.add_argument("--output", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    model, x, labels = load_photos(arguments)
    methods = peer_methods(model, "softmax")
    del methods["random"]
    methods |= {cls.__name__: cls(model, activation="softmax") for cls in MASKS.values()}
    options = {"target": labels, "activation": "softmax"}
    result = metrics.compare(model, x, methods, robust=False, **options)
    arguments.output.mkdir(exist_ok=True)
    result.plot().savefig(arguments.output / "figure4.png", dpi=90)
    result.to_html(arguments.output / "report.html")
    print(result)
    x, options["target"] = x[:16], labels[:16]
    for name in ("SufficientMask", "IntegratedGradients"):
        method = getattr(methods[name], "attribute", methods[name])
        cut = {"size": 0.1, "robust": False} if "Mask" in name else {}
        scores = method(x, target=labels[:16], **cut)
        print(f"\n{name}, {len(x)} photos\n{metrics.audit(model, x, scores, **options)}")


if __name__ == "__main__":
    main()
