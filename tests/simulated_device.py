"""A second device that computes on the CPU, but refuses what a GPU or Apple's MPS would.

Its tensors claim to be on ``meta``, the one other device that every build of PyTorch knows. They
refuse to meet a CPU tensor, to become a numpy array, to hold float64, and to enter any operation
that PyTorch's own dispatch table gives no MPS kernel.
"""

import re
import traceback
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest import mock

import torch
import torchgen
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

DEVICE = torch.device("meta")
aten = torch.ops.aten
_COPIES = (aten._to_copy, aten.copy_)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# Operations that reach their kernel through a helper, or that older releases lack on MPS.
_HELPERS = {"cummax": "_cummax_helper", "cummin": "_cummin_helper"}
_LACKING = {"take", "special_ndtri"}
_SHAPED_BY_VALUES = ("nonzero", "masked_select", "unique", "bincount", "repeat_interleave")


class DeviceError(BaseException):
    """Not an Exception, so that no fallback of the package can hide it."""


@cache
def _dispatch_table():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = re.sub(r"#.*", "", path.read_text()).split("\n- func: ")[1:]
    return {entry.partition("(")[0]: entry for entry in entries}


@cache
def runs_on_mps(name):
    """Whether an operation, such as ``add.Tensor``, has an MPS kernel or is made of others."""
    family = name.partition(".")[0]
    entry = _dispatch_table().get(_HELPERS.get(family, name), "")
    if family in _LACKING:
        return False
    if delegate := re.search(r"structured_delegate: (\S+)", entry):
        return bool(re.search(r"\bMPS\b", entry)) or runs_on_mps(delegate[1])
    return "dispatch:" not in entry or bool(re.search(r"\bMPS\b|\bComposite\w+Autograd", entry))


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128):
            raise DeviceError(f"MPS has no {values.dtype}")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise DeviceError(f"{func} outside the simulation")

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise DeviceError("numpy() of a tensor on the device")
        return self.detach().cpu().numpy()

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"OnDevice({self.held})"


def _map_tensors(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, part) for part in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _caller():
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    own = (f for f in frames if f.f_globals.get("__name__", "").startswith("captum_suffnec"))
    return next((f"{Path(f.f_code.co_filename).name}:{f.f_lineno}" for f in own), "the test")


class Simulation(TorchDispatchMode):
    """Runs the device's operations. ``waits`` lists those for which the host would wait."""

    def __init__(self):
        super().__init__()
        self.waits = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and the guard doubles the cost of an operation

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        given = []
        _map_tensors(given.append, (args, tuple(kwargs.values())))
        there = any(isinstance(t, OnDevice) for t in given)
        lands_there = kwargs["device"] == DEVICE if kwargs.get("device") else there
        if not (there or lands_there):
            return func(*args, **kwargs)
        self._check(func, args, kwargs, given, there != lands_there)
        if kwargs.get("device"):
            kwargs["device"] = torch.device("cpu")
        owners = {id(getattr(t, "held", t)): t for t in given}
        plain, options = _map_tensors(lambda t: getattr(t, "held", t), (args, [*kwargs.values()]))
        result = func(*plain, **dict(zip(kwargs, options, strict=True)))

        def wrap(value):
            if func._schema.is_mutable and id(value) in owners:
                return owners[id(value)]
            return OnDevice(value) if lands_there else value

        if torch.Tag.inplace_view in func.tags:
            return return_and_correct_aliasing(func, args, kwargs, OnDevice(result))
        return _map_tensors(wrap, result)

    def _check(self, func, args, kwargs, given, crosses):
        family, name = func.overloadpacket, func.name().removeprefix("aten::")
        if not runs_on_mps(name):
            raise DeviceError(f"MPS has no {name}")
        if kwargs.get("generator") is not None:
            raise DeviceError(f"{name} draws on the device from a CPU generator")
        if family is aten._to_copy and args[0].is_meta and kwargs.get("dtype") == torch.float64:
            raise DeviceError("MPS cannot convert to float64, even on the way out")
        hosted = [t for t in given if t.is_cpu and (t.dim() or family in _COPIES)]
        indices = [i for i in args[1] if i is not None] if family in _INDEXING else []
        may_be_hosted = given if family in _COPIES else indices
        if indices and args[0].is_cpu:
            raise DeviceError(f"{name} indexes a CPU tensor from the device")
        if not crosses and any(all(t is not other for other in may_be_hosted) for t in hosted):
            raise DeviceError(f"{name} mixes devices")
        if (
            (hosted and not crosses)
            or (crosses and family in _COPIES)
            or family in (aten._local_scalar_dense, aten.equal, aten._linalg_check_errors)
            or any(index.dtype == torch.bool for index in indices)
            or any(word in name for word in _SHAPED_BY_VALUES)
        ):
            self.waits.append(f"{name} at {_caller()}")


class _FromPython(TorchFunctionMode):
    """PyTorch drops Python's numbers on their way to ``meta``, so they go by the CPU."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor:
            like = {"dtype": args[0].dtype, "device": args[0].device}
            func, args, kwargs = torch.tensor, args[1:], like | kwargs
        if func in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == "meta":
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if func is torch.unravel_index and args[0].is_meta:  # which calls torch.tensor itself
            return tuple(part.to(DEVICE) for part in func(args[0].cpu(), *args[1:], **kwargs))
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(_as_index(part) for part in parts)
            args = (args[0], index, *args[2:])
        return func(*args, **kwargs)


def _as_index(part):
    if isinstance(part, list | range) or hasattr(part, "__array_interface__"):
        return torch.as_tensor(part, dtype=None if torch.as_tensor(part).numel() else torch.long)
    return part


def _on_cpu(function):
    def call(device_type="cuda", *args, **kwargs):
        return function("cpu" if device_type == "meta" else device_type, *args, **kwargs)

    return call


@contextmanager
def simulation():
    """Within this, ``.to(DEVICE)`` gives tensors and modules on the simulated device."""
    names = ("autocast", "get_autocast_dtype", "is_autocast_enabled")
    autocast = {name: _on_cpu(getattr(torch, name)) for name in names}
    fused = "torch.optim.optimizer._get_fused_kernels_supported_devices"  # these include MPS
    with (
        mock.patch.multiple(torch, **autocast),
        mock.patch(fused, lambda: ["cpu", "meta"]),
        Simulation() as running,
        _FromPython(),
    ):
        yield running
