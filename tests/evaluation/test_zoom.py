"""`test_zoom`: a feature is averaged with that of the enlarged image."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fscil_lab as fl
from fscil_lab.training.trainer import Trainer


@pytest.fixture(scope="module")
def zoomed(leaves, smoke_run):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Trainer, "fit")  # it must take over `smoke_run`'s training
        return fl.train(leaves, fl.MoTiC(test_zoom=1.5), "smoke", progress=False)


def test_features_are_the_mean_over_both_sizes(zoomed, smoke_run, leaves):
    encoder, rows = smoke_run.encoder, leaves.test[:3]
    images = leaves.images.read(rows, encoder.transform)
    planes = [Image.fromarray(plane) for plane in images.float().flatten(0, 1).numpy()]
    enlarged = np.stack([plane.resize((24, 24), Image.Resampling.BILINEAR) for plane in planes])
    both = images, torch.from_numpy(enlarged).view(3, 3, 24, 24)
    with torch.no_grad():
        upright, turned = (sum(encoder(x.rot90(k, (2, 3))) for x in both) / 2 for k in (0, 2))
    torch.testing.assert_close(fl.features_of(zoomed)[rows], torch.stack([upright, turned], 1))
    assert not torch.allclose(fl.features_of(smoke_run)[rows][:, 0], upright, atol=1e-3)


def test_stored_encoder_and_result_say_so(zoomed, smoke_run):
    stored, setup = fl.Run(zoomed.folder), zoomed.result.setup
    assert (stored.encoder.test_sizes, stored.network().encoder.zoom) == ([16, 24], 1.5)
    assert stored.encoder.fingerprint() != smoke_run.encoder.fingerprint()
    assert setup.scale.endswith("at 16 px, tested at 24 px too")
    assert setup.flops == pytest.approx((1 + 1.5**2) * smoke_run.result.setup.flops, rel=0.05)


def test_network_of_one_size_is_refused_before_it_trains(leaves, monkeypatch):
    def pixels():
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 8))

    monkeypatch.delattr(Trainer, "fit")
    with pytest.raises(fl.FscilError, match=r"24 px.*test_zoom"):
        fl.train(leaves, fl.Baseline(backbone=pixels, test_zoom=1.5), "smoke", progress=False)


def test_fast_zooms_only_where_sizes_may_vary():
    methods = fl.MoTiC(), fl.MoTiC(size_schedule=()), fl.LoRA()
    assert [m.resolve("fast", "cifar100").test_zoom for m in methods] == [1.375, 1, 1]
