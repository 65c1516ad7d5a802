"""A fit for torchrun. Arguments: the checkpoint, a folder for results, a pass to die on."""

import os
import signal
import sys
from pathlib import Path

from toys import Recorder, convnet, randn

from captum_suffnec import AmortizedMask


def run(checkpoint=None, model=None):
    explainer = AmortizedMask(model or convnet(), activation="softmax")
    data = 30 * randn(41, 3, 8, 8)
    return explainer.fit(data, steps=10, batch_size=10, checkpoint=checkpoint, show_progress=False)


class Mortal(Recorder):
    def forward(self, x):
        if str(len(self.passes)) == sys.argv[3]:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)


if __name__ == "__main__":
    model = Mortal(convnet())
    run(sys.argv[1] or None, model).save(Path(sys.argv[2]) / f"rank{os.environ['RANK']}.npz")
    (Path(sys.argv[2]) / f"rank{os.environ['RANK']}.log").write_text(str(len(model.passes)))
