"""The logic of the CUDA path, as far as a CPU can check it, and the optimisers."""

import numpy as np
import pytest
import torch
from helpers import same_weights, unit
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import fscil_lab as fl
from fscil_lab import devices
from fscil_lab.encoders.convolution import Conv, Conv3x3
from fscil_lab.encoders.winograd import winograd_conv
from fscil_lab.runs.stages import untrained_network
from fscil_lab.training import muon, step
from fscil_lab.training.loader import Loader
from fscil_lab.training.loop import fit
from fscil_lab.training.runtime import Runtime

CPU = Runtime(torch.device("cpu"), torch.float32)
CAPTURABLE = [
    fl.MoTiC(form="released", optimizer="sgd"),
    fl.MoTiC(projector=True),
    fl.Baseline(),
    fl.SSFE(),
    fl.SAVC(classifier_view="separate"),
]
CHANGING_SHAPES = fl.MoTiC(size_schedule=(0.5, 1), drop_last=False)


def prepare(leaves, method):
    method, small = method.resolve("smoke", "leaves"), leaves.subset(4)
    network = untrained_network(method, small.protocol.base)
    return network, Loader(
        method, small.images, small.base, small.labels[small.base], 0, CPU.device
    )


@pytest.mark.parametrize("method", [*CAPTURABLE, CHANGING_SHAPES], ids=repr)
def test_warming_up_a_graph_leaves_no_trace(leaves, monkeypatch, method):
    eager, loader = prepare(leaves, method)
    fit(eager, loader, CPU)
    captured = []

    def capture(work):
        captured.extend(work() for _ in range(4))
        return work

    monkeypatch.setattr(step, "capture", capture)
    monkeypatch.setattr(Runtime, "graphs", True)
    graphed, loader = prepare(leaves, method)
    fit(graphed, loader, CPU)
    assert captured
    assert same_weights(graphed, eager)


@pytest.mark.parametrize("method", CAPTURABLE, ids=repr)
def test_step_could_be_replayed(leaves, method):
    """A graph repeats the same kernels on the same addresses, and cannot read a value back."""

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls[-1].append((str(func), [a for a in args if isinstance(a, int | float)]))
            return func(*args, **kwargs or {})

    network, loader = prepare(leaves, method)
    taker, calls = step.Step(loader.method, network, CPU, 4), []
    addresses = [tensor.data_ptr() for tensor in taker.state().values()]
    for epoch in range(2):
        taker.epoch.fill_(epoch)
        taker.optimizers.set_lr(1 / (epoch + 1))
        batch = next(loader.epoch(epoch))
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
        network, loader = prepare(leaves, CAPTURABLE[0])
        loader.device = torch.device("cuda")
        return fit(network, loader, Runtime(loader.device, torch.float32, **how)).values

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
    network, loader = prepare(leaves, fl.Baseline(optimizer="sgd", lr=0.1, encoder_lr=0.005))
    taker = step.Step(loader.method, network, CPU, 2)
    taker.optimizers.set_lr(0.5)
    watched = {
        network.classifier.weight: 0.05,
        network.encoder.network.layer2[0].conv1.weight: 0.0025,
    }
    velocity = dict.fromkeys(watched, 0)
    for batch in loader.epoch(0):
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


@given(st.integers(1, 8), st.integers(1, 8), st.integers(0, 99))
def test_winograd_is_the_same_convolution(height, width, seed):
    x = unit(3, 5, height, width, seed=seed).float().requires_grad_()
    weight = unit(4, 5, 3, 3, seed=seed + 1).float().requires_grad_()
    plain, ours = torch.nn.functional.conv2d(x, weight, padding=1), winograd_conv(x, weight)
    gradients = [torch.autograd.grad(y, [x, weight], plain.detach()) for y in (plain, ours)]
    for expected, got in [(plain, ours), *zip(*gradients, strict=True)]:
        assert (got - expected).norm() < 3e-4 * expected.norm()


@given(st.sampled_from([1, 3]), st.integers(1, 2), st.integers(1, 3), st.integers(1, 3))
def test_one_output_pixel_is_the_same_convolution(size, stride, height, width):
    layer, x = Conv(5, 4, size, stride).double(), unit(3, 5, height, width).requires_grad_()
    plain, ours = torch.nn.functional.conv2d(x, layer.weight, None, stride, size // 2), layer(x)
    torch.testing.assert_close(ours, plain)
    gradients = [torch.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (ours, plain)]
    torch.testing.assert_close(*gradients)


def test_winograd_serves_training_and_never_evaluation():
    layer, x = Conv3x3(64, 64), unit(32, 64, 8, 8).float()
    plain = torch.nn.functional.conv2d(x, layer.weight, padding=1)
    assert torch.equal(layer(x), winograd_conv(x, layer.weight))
    assert torch.equal(layer.eval()(x), plain)


@pytest.mark.parametrize(
    ("epochs", "sizes"), [(6, [8, 8, 12, 12, 16, 16]), (4, [8, 12, 16, 16]), (1, [16])]
)
def test_images_grow_by_their_schedule(leaves, epochs, sizes):
    _, loader = prepare(leaves, fl.Baseline(epochs=epochs, size_schedule="0.5,0.75,1"))
    assert [next(loader.epoch(epoch))[0].shape[-1] for epoch in range(epochs)] == sizes


@pytest.mark.parametrize(
    ("images", "drop_last", "sizes"),
    [(10, True, [4, 4]), (10, False, [4, 4, 2]), (9, False, [4, 4]), (3, True, [3])],
)
def test_last_batch(images, drop_last, sizes):
    method = fl.Baseline(batch_size=4, drop_last=drop_last)
    batches = method.batches(np.zeros(images), np.random.default_rng(0))
    assert list(map(len, batches)) == sizes
    assert len(np.unique(np.concatenate(batches))) == sum(sizes)
