"""What a call costs: its time, its peak memory, and the time of its model passes alone."""

import ctypes
import re
import time
from collections import Counter
from pathlib import Path

import torch
from common import timed

_SAMPLE_SECONDS = 0.15  # of each kind of pass


class Recorded(torch.nn.Module):
    """Counts a model's passes by shape, layout and precision, to repeat them bare."""

    def __init__(self, model, layer=None):
        super().__init__()
        self.model, self.layer = model, layer
        self.counts, self.samples = Counter(), {}

    def forward(self, x):
        output = self.model(x)
        kind = (x.shape, x.stride(), torch.is_autocast_enabled(x.device.type), output.requires_grad)
        self.counts[kind] += 1
        if kind not in self.samples:
            self.samples[kind] = x.detach()
        return output

    def bare_seconds(self):
        """Time each kind of pass that was recorded, in a plain eager loop."""
        total = sum(
            n * self._seconds(self.samples[kind], *kind[2:], n) for kind, n in self.counts.items()
        )
        self.forget()
        return total

    def forget(self):
        self.counts.clear()
        self.samples.clear()

    def _seconds(self, x, bfloat16, backward, most):
        times, start = [], time.perf_counter()
        # One context for all, in which the weights are cast once.
        with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16):
            while len(times) < min(most, 4) or (
                len(times) < most and time.perf_counter() - start < _SAMPLE_SECONDS
            ):
                times.append(timed(self._bare_pass, x, backward)[1])
        return sorted(times)[(len(times) - 1) // 2]

    def _bare_pass(self, x, backward):
        if not backward:
            with torch.no_grad():
                return self.model(x)
        if self.layer is None:
            leaf = x.detach().requires_grad_()
            return torch.autograd.grad(self.model(leaf).flatten(1)[:, 0].sum(), leaf)
        with torch.no_grad():
            leaf = self.layer(x).requires_grad_()
        with self.layer.register_forward_hook(lambda *_: leaf):
            return torch.autograd.grad(self.model(x).flatten(1)[:, 0].sum(), leaf)


def with_peak_memory(function, device):
    """Return the result, its seconds, and the most megabytes that it added. Linux or CUDA."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return *timed(function), (torch.cuda.max_memory_allocated() - before) / 2**20
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the high-water mark
    before = _high_water()
    return *timed(function), _high_water() - before


def _high_water():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
