"""The logic of the CUDA path, as far as a CPU can check it, and the optimisers."""

import pytest
import torch
from helpers import same_weights, unit
from torch.utils._python_dispatch import TorchDispatchMode

import fscil_lab as fl
from fscil_lab import devices
from fscil_lab.encoders.folding import Conv3x3
from fscil_lab.runs.stages import build_network
from fscil_lab.training import muon, step
from fscil_lab.training.feed import Feed
from fscil_lab.training.loop import fit
from fscil_lab.training.runtime import Runtime

CPU = Runtime(torch.device("cpu"), torch.float32)
CAPTURABLE = [
    fl.MoTiC(form="released", optimizer="sgd"),
    fl.MoTiC(projector=True),
    fl.Baseline(),
    fl.SSFE(),
]


def prepare(leaves, method):
    method, small = method.resolve("smoke", "leaves"), leaves.subset(4)
    stage = method.earlier_stage(0)
    network = build_network(method, small, 0, stage and build_network(stage[0], small, 0, None))
    return network, Feed(method, small.images, small.base, small.labels[small.base], 0, CPU.device)


@pytest.mark.parametrize("method", CAPTURABLE, ids=repr)
def test_warming_up_a_graph_leaves_no_trace(leaves, monkeypatch, method):
    eager, feed = prepare(leaves, method)
    fit(eager, feed, CPU)
    captured = []

    def capture(work):
        captured.extend(work() for _ in range(4))
        return work

    monkeypatch.setattr(step, "capture", capture)
    monkeypatch.setattr(Runtime, "graphs", True)
    graphed, feed = prepare(leaves, method)
    fit(graphed, feed, CPU)
    assert captured
    assert same_weights(graphed, eager)


@pytest.mark.parametrize("method", CAPTURABLE, ids=repr)
def test_step_could_be_replayed(leaves, method):
    """A graph repeats the same kernels on the same addresses, and cannot read a value back."""

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls[-1].append((str(func), [a for a in args if isinstance(a, int | float)]))
            return func(*args, **kwargs or {})

    network, feed = prepare(leaves, method)
    taker, calls = step.Step(feed.recipe, network, CPU, 4), []
    addresses = [tensor.data_ptr() for tensor in taker.state().values()]
    for epoch in range(2):
        taker.epoch.fill_(epoch)
        taker.optimizers.set_rate(1 / (epoch + 1))
        batch = next(feed.epoch(epoch))
        calls.append([])
        with Trace():
            taker(*batch)
    assert calls[0] == calls[1]
    assert not [name for name, _ in calls[0] if "scalar_dense" in name or "nonzero" in name]
    assert addresses == [tensor.data_ptr() for tensor in taker.state().values()]


@pytest.mark.parametrize("method", [CAPTURABLE[0], CAPTURABLE[3]], ids=repr)
def test_compiles_as_one_graph_to_the_same_losses(leaves, monkeypatch, method):
    real = torch.compile
    monkeypatch.setattr(
        torch, "compile", lambda f, **o: real(f, backend="aot_eager", fullgraph=True, **o)
    )
    eager = fit(*prepare(leaves, method), CPU)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            step.warnings,
            "warn",
            lambda text, **_: pytest.fail(text) if "eagerly" in str(text) else None,
        )
        compiled = fit(*prepare(leaves, method), Runtime(CPU.device, CPU.dtype, compile=True))
    assert compiled.values == pytest.approx(eager.values, abs=0.02)


def test_failed_compilation_falls_back_to_eager(leaves, monkeypatch):
    def broken(graph, inputs):
        raise RuntimeError("no compiler")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **o: real(f, backend=broken, **o))
    with pytest.warns(UserWarning, match="runs eagerly"):
        log = fit(*prepare(leaves, fl.Baseline()), Runtime(CPU.device, CPU.dtype, compile=True))
    assert (log.values == fit(*prepare(leaves, fl.Baseline()), CPU).values).all()


def test_a_users_subclass_is_not_captured_unasked(leaves, monkeypatch):
    class Mine(fl.MoTiC):
        pass

    monkeypatch.setattr(Runtime, "graphs", True)
    monkeypatch.setattr(step, "capture", None)
    assert fit(*prepare(leaves, Mine()), CPU).done == 4


@pytest.mark.parametrize(
    ("major", "dtype"), [(9, torch.bfloat16), (7, torch.float16), (6, torch.float32)]
)
def test_half_precision_as_the_card_allows(monkeypatch, major, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    assert devices.training_dtype(torch.device("cuda")) == dtype


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("compiled", [False, True])
def test_graphed_step_matches_eager_on_cuda(leaves, compiled):
    def losses(**how):
        network, feed = prepare(leaves, CAPTURABLE[0])
        feed.device = torch.device("cuda")
        return fit(network, feed, Runtime(feed.device, torch.float32, **how)).values

    assert losses(compile=compiled) == pytest.approx(losses(compile=False, graph=False), abs=0.05)


@pytest.mark.parametrize(("inputs", "outputs", "fold"), [(3, 16, 8), (16, 16, 4), (32, 32, 2)])
def test_folded_convolution_is_the_same_convolution(inputs, outputs, fold):
    layer = Conv3x3(inputs, outputs).double()
    x = unit(2, inputs, 5, 16).contiguous(memory_format=torch.channels_last).requires_grad_()
    plain, folded = torch.nn.functional.conv2d(x, layer.weight, padding=1), layer.folded(x)
    torch.testing.assert_close(folded, plain)
    gradients = [torch.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (folded, plain)]
    torch.testing.assert_close(*gradients)
    assert (layer.fold, list(layer.state_dict())) == (fold, ["weight"])
    assert folded.is_contiguous(memory_format=torch.channels_last)


def test_sgd_is_nesterov_with_decay_and_two_rates(leaves):
    network, feed = prepare(leaves, fl.Baseline(optimizer="sgd", lr=0.1, encoder_lr=0.005))
    taker = step.Step(feed.recipe, network, CPU, 2)
    taker.optimizers.set_rate(0.5)
    watched = {
        network.classifier.weight: 0.05,
        network.encoder.network.layer2[0].conv1.weight: 0.0025,
    }
    velocity = dict.fromkeys(watched, 0)
    for batch in feed.epoch(0):
        before = {p: p.detach().clone() for p in watched}
        taker(*batch)
        for p, rate in watched.items():
            gradient = p.grad + 5e-4 * before[p]
            velocity[p] = 0.9 * velocity[p] + gradient
            torch.testing.assert_close(
                p.detach(), before[p] - rate * (gradient + 0.9 * velocity[p])
            )


def test_muon_steps_along_the_gradients_singular_vectors():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(8, 4, 3, 3))
    weight.grad = torch.randn_like(weight)
    scaled = weight.detach() * 8**0.5 / weight.detach().norm()
    muon.Muon([weight], torch.tensor(0.1), 0.9).step()
    u, _, vh = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    inner = u.T @ (scaled - weight.detach()).flatten(1) @ vh.T / 0.1
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.25
