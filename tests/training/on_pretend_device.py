"""Run by test_devices.py in a process of its own, as the pretend device changes all of torch."""

import sys

sys.path.insert(0, sys.argv[1])
import pretend_device as pretend
import torch
from helpers import picture

from fscil_lab import devices

devices.pick_device = lambda name=None: pretend.DEV

import fscil_lab as fl  # noqa: E402
from fscil_lab.features import extract  # noqa: E402
from fscil_lab.heads import HEADS  # noqa: E402
from fscil_lab.methods import METHODS  # noqa: E402
from fscil_lab.training import step  # noqa: E402
from fscil_lab.training.runtime import Runtime  # noqa: E402

captures, seeds = [], []


def capture(work):
    pretend.CAPTURING[0] = True
    captures.append(work())
    pretend.CAPTURING[0] = False
    return work


step.capture, Runtime.graphs = capture, True
extract.BATCH_PIXELS[pretend.KIND] = 2**17
module = torch.get_device_module(pretend.DEV)
module.manual_seed = seeds.append
module.get_rng_state, module.set_rng_state = lambda device: None, lambda state, device: None

small = fl.benchmark("leaves", base=4, ways=2, sessions=1).subset(4, 2)
for method in METHODS.values():
    run = fl.train(small, method(epochs=1), "smoke", progress=False)
for head in HEADS:
    fl.evaluate(run, head=head, mirror=True)
fl.analysis.layer_cka(run, per_class=1)
fl.plots.cam_figure(run)
model = fl.Classifier(run)
model.learn({"a": [picture(0, 0)], "b": [picture(1, 0)]})

assert model.predict(picture(1, 0))[0].label == "b"
assert any("convolution_backward" in name for name, _ in pretend.OPS)
assert len(captures) >= 7
assert seeds
assert not pretend.IN_CAPTURE, pretend.IN_CAPTURE
