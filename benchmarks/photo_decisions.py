"""The smallest set that keeps a photo's label, beside ReX's (pip install rex-xai)."""

import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import photo_arguments, print_table, read_photos
from evidence import Network, telea

from captum_suffnec import SufficientMask


def ours(network, pixels):
    start = time.process_time()
    result = SufficientMask(network.model).explain(network.inputs(pixels), goal="decision")
    mask, rows = result.mask[0, 0].cpu().numpy(), int(result.n_evaluations)
    return {"mask": mask, "seconds": time.process_time() - start, "rows": rows}


def rex(arguments, path):
    with tempfile.TemporaryDirectory() as folder:
        script, output = Path(__file__).with_name("rex_peer.py"), Path(folder) / "set.npz"
        subprocess.run([arguments.rex_python, script, arguments.model, path, output], check=True)
        return dict(np.load(output))


def judged(network, pixels, found):
    label, mask = network.label(pixels), found["mask"]
    kept = pixels.where(torch.from_numpy(mask), network.mean)
    return {
        "area": float(mask.mean()),
        "Telea": network.label(telea(pixels, mask)) == label,
        "mirror": network.label(kept.flip(3)) == label,
        "rows": int(found["rows"]),
        "CPU seconds": float(found["seconds"]),
    }


def main():
    parser = photo_arguments(__doc__, count=8)
    parser.add_argument("--rex-python", required=True, help="a Python that has rex-xai")
    arguments = parser.parse_args()
    network, (photos, _) = Network(arguments.model, "cpu"), read_photos(arguments.photos)
    paths, records = sorted(arguments.photos.glob("*.jpg")), {"ours": [], "ReX": []}
    for place in random.Random(0).sample(range(len(paths)), len(paths))[: arguments.count]:
        pixels = photos[place : place + 1]
        for name, found in (("ours", ours(network, pixels)), ("ReX", rex(arguments, paths[place]))):
            records[name].append(judged(network, pixels, found))
            print(paths[place].name, name, records[name][-1], flush=True)
    rows = [
        {"method": name, "median area": float(np.median([one["area"] for one in own]))}
        | {key: float(np.mean([one[key] for one in own])) for key in own[0]}
        for name, own in records.items()
    ]
    print_table(f"Means over {arguments.count} photos", rows)


if __name__ == "__main__":
    main()
