"""When a step becomes a CUDA graph, with ``torch.cuda`` mocked and the device simulated."""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from simulated_device import DEVICE, simulation

from captum_suffnec.solvers.gradient import cuda_graph
from captum_suffnec.solvers.gradient.cuda_graph import HostWatch, repeat_step

GPU = torch.device("cuda", 0)


class Generator:
    """As in PyTorch, generators point at a state, and a capture marks that state."""

    def __init__(self, state=None):
        self.state = state or SimpleNamespace(capturing=False)

    def clone_state(self):
        return Generator()

    def graphsafe_get_state(self):
        return Generator(self.state)

    def graphsafe_set_state(self, other):
        self.state = other.state


class Work:
    """A step that logs how it is run. It stands for the model too."""

    def __init__(self, body=lambda: None, capturable=True):
        self.body, self.capturable, self.capturing = body, capturable, False
        self.generator, self.log, self.ticks = Generator(), [], []

    def step(self):
        self.body()
        if not self.capturing:
            self.log.append("eager")

    @contextmanager
    def graph(self, graph, **options):
        self.log.append("capture")
        graph.replay = lambda: self.log.append("replay")
        self.capturing = self.generator.state.capturing = True
        try:
            yield
        finally:
            self.capturing = False
        if not self.capturable:
            raise RuntimeError("operation failed due to a previous error during capture")
        self.generator.state.capturing = False

    def run(self, n, device=GPU, graph=True):
        self.log, self.ticks = [], []
        cuda = {
            "device": nullcontext,
            "stream": nullcontext,
            "current_stream": mock.Mock(),
            "graph": self.graph,
            "CUDAGraph": SimpleNamespace,
            "default_generators": [self.generator],
            "set_sync_debug_mode": mock.Mock(side_effect=AssertionError("is process-wide")),
        }
        with (
            mock.patch.multiple(torch.cuda, **cuda),
            mock.patch.object(cuda_graph, "_capture_stream", lambda _: mock.Mock(device=GPU)),
        ):
            repeat_step(self.step, n, device, self if graph else None, lambda: self.ticks.append(1))
        assert len(self.ticks) == len(self.log) - self.log.count("capture") == n
        return self.log


def test_a_step_is_replayed_after_its_warm_ups():
    work = Work()
    assert work.run(5) == ["eager", "eager", "capture", *["replay"] * 3]
    assert work.run(5) == ["eager", "capture", *["replay"] * 4]


@pytest.mark.parametrize(
    "options", [{"n": 2}, {"n": 5, "graph": False}, {"n": 5, "device": torch.device("mps")}]
)
def test_steps_that_gain_nothing_stay_eager(options):
    assert set(Work().run(**options)) == {"eager"}


def test_a_step_that_reads_on_the_host_is_never_captured():
    with simulation():
        work = Work(lambda: torch.ones(2, device=DEVICE).sum().item())
        assert work.run(5) == work.run(5) == ["eager"] * 5


def test_a_failed_capture_is_tried_once_and_spares_the_generator():
    work = Work(capturable=False)
    state = work.generator.state
    assert work.run(5) == ["eager", "eager", "capture", *["eager"] * 3]
    assert work.generator.state is state and not state.capturing
    assert work.run(5) == ["eager"] * 5
    assert "replay" in Work().run(5)  # another model is not held to blame


def test_a_step_that_cannot_be_watched_still_runs_every_time():
    def body():
        if torch._C._len_torch_dispatch_stack():
            raise NotImplementedError("no rule for this operator under a mode")

    assert Work(body).run(5) == ["eager"] * 5


def test_a_fault_of_the_model_reaches_the_caller():
    body = mock.Mock(side_effect=[None, RuntimeError("bad shape"), RuntimeError("bad shape")])
    with pytest.raises(RuntimeError, match="bad shape"):
        Work(body).run(5)


def test_a_compiled_model_stays_compiled():
    calls = []

    def backend(graph, _):
        return lambda *args: (calls.append(1), graph(*args))[1]

    model = torch.compile(lambda x: x.sin() + 1, backend=backend)
    work = Work(lambda: model(torch.ones(2)))
    assert "replay" in work.run(5)
    calls.clear()
    model(torch.ones(2))
    assert calls


READS = {
    "item": lambda x: x.sum().item(),
    "if": lambda x: bool(x.any()),
    "cpu": lambda x: x.cpu(),
    "tolist": lambda x: x.tolist(),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "equal": lambda x: x.equal(x),
    "upload": lambda x: x + torch.ones(3).to(x),
    "scalar upload": lambda x: x + torch.ones(()).to(x),
    "list index": lambda x: x[[0, 2]],
    "inverse": lambda x: x.diag().inverse(),
    "product": lambda x: x.requires_grad_().prod(),
}
STAYS = {
    "arithmetic": lambda x: (2 * x + torch.tensor(1.0)).softmax(0).half(),
    "index": lambda x: x[x.argsort()],
    "where": lambda x: x.where(x > 0, 0),
    "repeat": lambda x: x.repeat_interleave(2),
    "factory": lambda x: torch.arange(3, device=x.device) * x.new_ones(3),
    "host alone": lambda x: x * torch.ones(3).sum().item(),
}


@pytest.mark.parametrize("name", READS | STAYS)
def test_the_watch_tells_what_waits(name):
    with simulation():
        x = torch.ones(3, device=DEVICE)
        with HostWatch() as watch:
            (READS | STAYS)[name](x)
    assert bool(watch.waits) == (name in READS)


def test_the_watch_leaves_other_threads_alone():
    def mix():
        torch.ones(3).to("meta")

    with HostWatch() as watch:
        thread = threading.Thread(target=mix)
        thread.start()
        thread.join()
        assert not watch.waits
        mix()
    assert watch.waits
