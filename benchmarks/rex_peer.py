"""ReX's set for one photo, with its defaults. It needs NumPy 1, so it runs in its own Python."""

import sys
import time

import numpy as np
import torch
from common import IMAGENET, load_classifier
from rex_xai.explanation import rex
from rex_xai.input.config import CausalArgs
from rex_xai.responsibility.prediction import default_prediction_function


def main(model_name, photo, output):
    model, rows, arguments = load_classifier(model_name), [], CausalArgs()
    model.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    arguments.path, arguments.seed, arguments.progress_bar = photo, 0, False
    arguments.means, arguments.stds = IMAGENET
    predict, start = default_prediction_function(model), time.process_time()
    found = rex._explanation(arguments, ["N", 3, 224, 224], predict, torch.device("cpu"))
    seconds, mask = time.process_time() - start, found.sufficiency_mask.view(-1, 224, 224)[0]
    np.savez(output, mask=mask.numpy(), seconds=seconds, rows=sum(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
