"""Ways to run the model faster during a search, without touching the model."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from captum_suffnec.core.model.inspection import Profile

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
# Smaller models lose more to the casts than they gain.
_PARAMETERS_FOR_BFLOAT16 = 10**6


@dataclass(frozen=True)
class FastPath:
    """One way to run the model. The default is the model's own."""

    bfloat16: bool = False
    channels_last: bool = False
    cudnn: bool = True

    def lay_out(self, rows: Tensor) -> Tensor:
        if self.channels_last and rows.dim() in _CHANNELS_LAST:
            return rows.contiguous(memory_format=_CHANNELS_LAST[rows.dim()])
        return rows.contiguous()

    def precision(self, device: torch.device) -> AbstractContextManager[object]:
        """The context for one forward pass."""
        return torch.autocast(device.type, torch.bfloat16) if self.bfloat16 else nullcontext()

    @contextmanager
    def searching(self) -> Iterator[None]:
        """The context for a whole search: gradients on, and kernels that repeat exactly."""
        cudnn = torch.backends.cudnn
        before = cudnn.enabled, cudnn.deterministic, cudnn.benchmark
        try:
            cudnn.enabled, cudnn.deterministic = cudnn.enabled and self.cudnn, True
            cudnn.benchmark = False
            with torch.enable_grad():
                yield
        finally:
            cudnn.enabled, cudnn.deterministic, cudnn.benchmark = before


def candidate_paths(profile: Profile, device: torch.device, tuned: bool) -> list[FastPath]:
    """List the paths worth trying, fastest first. The rule never depends on a timing."""
    single = all(
        p.dtype == torch.float32 for module in profile.modules for p in module.parameters(False)
    )
    large = profile.n_parameters >= _PARAMETERS_FOR_BFLOAT16
    precisions = [True, False] if tuned and single and large and _has_bfloat16(device) else [False]
    layouts = [True, False] if tuned and profile.convolutional else [False]
    paths = [FastPath(bfloat16, layout) for bfloat16 in precisions for layout in layouts]
    # cuDNN refuses the backward pass of a recurrent layer in eval mode.
    return [*paths, FastPath(cudnn=False)] if device.type == "cuda" else paths


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
