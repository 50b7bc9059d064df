"""The user's own network, trained module, checkpoint and features."""

import argparse
import json

import numpy as np
import pytest
import torch
import torchvision
from helpers import assert_as_expected, cli, picture, same_weights
from safetensors.torch import load_file, save_file
from torch import nn

import fscil_lab as fl
from fscil_lab.encoders.backbones import BUILT_IN, build_backbone
from fscil_lab.methods import METHODS

CELL = """
import torch
from torch import nn
class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)
    def forward(self, x):
        return torch.relu(x + self.bn(self.conv(x)))
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.relu = nn.Conv2d(3, 12, 3, stride=2), nn.ReLU()
        self.body = nn.ModuleList([Residual(12), Residual(12)])
        self.pool = nn.AdaptiveAvgPool2d(2)
    def forward(self, x):
        x = self.relu(self.stem(self.relu(x)))
        for block in self.body:
            x = block(x)
        return self.pool(x).view(len(x), -1)
"""


def net(old="", new=""):
    """As a new kernel defines it."""
    namespace = {"__name__": "__main__"}
    exec(CELL.replace(old, new) if old else CELL, namespace)
    return namespace["Net"]


def train(benchmark, method, **options):
    return fl.train(benchmark, method, "smoke", **{"progress": False} | options)


@pytest.fixture(scope="module")
def own_run(leaves):
    return train(leaves, fl.MoTiC(backbone=net()))


def test_network_from_a_cell_reopens_scores_and_explains(own_run, leaves):
    again = fl.Run(own_run.folder, backbone=net())
    assert fl.evaluate(again) == own_run.result
    assert fl.evaluate(again, head="bayes") == fl.evaluate(own_run, head="bayes")
    assert (own_run.result.setup.backbone, again.encoder.width) == ("Net", 48)
    assert list(again.encoder.blocks()) == ["stem", "body.0", "body.1", "pool"]
    explainer = fl.analysis.explainers(again).of["MoTiC"]
    maps = explainer.maps(leaves.images.read(leaves.test[:4], again.encoder.transform), [0] * 4)
    assert maps.shape == (4, 16, 16)
    assert maps.max() == pytest.approx(1, abs=1e-3)
    assert fl.analysis.layer_cka(again, per_class=1).matrix("MoTiC").shape == (4, 4)
    assert train(leaves, fl.MoTiC(backbone=net())).reused


def test_without_its_network_a_run_asks_for_it(own_run):
    assert fl.compare(own_run.folder)["Last"][0] == own_run.result.last
    with pytest.raises(fl.FscilError, match="backbone=Net"):
        fl.evaluate(own_run.folder)


@pytest.mark.parametrize(
    "edit", [("stride=2", "stride=1"), ("torch.relu(x +", "torch.tanh(x +")], ids=str
)
def test_changed_network_is_refused(own_run, edit):
    with pytest.raises(fl.FscilError, match="does not compute what it did"):
        fl.evaluate(fl.Run(own_run.folder, backbone=net(*edit)))


def test_change_that_the_probe_misses_is_recomputed(own_run):
    sly = net("x = block(x)", "x = block(x) if len(x) == 2 else x")
    honest, changed = (fl.features_of(fl.Run(own_run.folder, backbone=n)) for n in (net(), sly))
    assert not torch.allclose(honest.test, changed.test)


def test_stride_that_a_method_changes_does_not_revert(leaves):
    class Dense(fl.Baseline):
        def build(self, encoder, classes):
            encoder.network.conv1.stride = (2, 2)
            return super().build(encoder, classes)

    run = train(leaves, Dense)
    assert fl.evaluate(fl.Run(run.folder, Dense)) == run.result
    with pytest.raises(fl.FscilError, match="stride"):
        fl.evaluate(run.folder)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_an_own_network(leaves, name):
    settings = {"teacher": net()} if name == "ssfe" else {}
    linear = "nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Linear(2, 2))"  # for LoRA to tune
    edit = ("nn.AdaptiveAvgPool2d(2)", linear) if name.startswith("lora") else ()
    run = train(leaves.subset(4, 2), METHODS[name](backbone=net(*edit), epochs=1, **settings))
    assert fl.evaluate(fl.Run(run.folder, backbone=net(*edit))) == run.result


def test_network_from_a_file_on_the_command_line(tmp_path):
    (tmp_path / "nets.py").write_text(CELL)
    arguments = "train leaves --method baseline --preset smoke --set backbone=nets.py:Net --out run"
    assert cli(*arguments.split(), cwd=tmp_path).returncode == 0
    with pytest.raises(fl.FscilError, match=r"--backbone file\.py:Net"):
        fl.evaluate(tmp_path / "run")
    scoring = "evaluate leaves --encoder run --json --backbone nets.py:Net"
    scored = json.loads(cli(*scoring.split(), cwd=tmp_path).stdout)
    assert scored["last"] == fl.Run(tmp_path / "run").result.last


def test_classifier_on_an_own_network(own_run, tmp_path):
    model = fl.Classifier(own_run)
    model.learn({"a": [picture(0, 0)], "b": [picture(1, 0)]})
    model.save(tmp_path / "m.fscil")
    assert (
        fl.Classifier.load(tmp_path / "m.fscil", backbone=net()).predict(picture(1, 0))[0].label
        == "b"
    )
    with pytest.raises(fl.FscilError, match="backbone=Net"):
        fl.Classifier.load(tmp_path / "m.fscil")


@pytest.mark.parametrize("name", ["test_convnext", "test_vit", "resnet12", "resnet9"])
def test_timm_and_built_in_names_train_reopen_and_explain(leaves, name):
    run = train(leaves.subset(2, 1), fl.Baseline(backbone=name, epochs=1, image_size=32))
    assert fl.evaluate(run.folder) == run.result
    assert bytes(fl.widgets.cam(run.folder).image.value).startswith(b"\x89PNG")


def test_sizes_of_the_built_in_networks():
    counts = {n: sum(p.numel() for p in BUILT_IN[n]().parameters()) for n in BUILT_IN if "1" in n}
    assert (counts["resnet12"], counts["resnet18_cifar"]) == (12_424_320, 11_168_832)


class Unpooled(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 3)


@pytest.mark.parametrize(
    ("backbone", "words"),
    [
        (Unpooled, r"it gave \(2, 4, 14, 14\)"),
        (nn.Linear, "must take no argument"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 8)), "images of 16 px"),
        (nn.Flatten(), "Encoder.of"),
        ("resnet21", "Did you mean"),
    ],
)
def test_unfit_network_is_refused_before_training(leaves, tmp_path, backbone, words):
    with pytest.raises(fl.FscilError, match=words):
        train(leaves, fl.SSFE(backbone=backbone), out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_trained_module_ranks_with_its_peers(leaves):
    ours = fl.encoder_of("leaves/ce")
    module = ours.network.train()
    mine = fl.Encoder.of(module, 32, *ours.normalisation, name="mine", pretraining="None")
    table = fl.compare([fl.evaluate(mine, "leaves"), "leaves/ce"])
    assert (table["group"].tolist(), table["model"][0]) == ([1, 1], "mine")
    assert table["Last"][0] == table["Last"][1]
    assert module.training
    with pytest.raises(fl.FscilError, match=r"Encoder\.of"):
        fl.evaluate(module, leaves)
    with pytest.raises(fl.FscilError, match="between 0 and 1"):
        fl.Encoder.of(module, 32, mean=[123, 116, 103])


def behind(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: w,
        lambda w: w | {"fc.weight": torch.ones(9, 64), "fc.bias": torch.ones(9)},
        lambda w: {"state_dict": behind("module.", w), "epoch": 3, "args": argparse.Namespace()},
        lambda w: {
            "model": behind("backbone.", w),
            "optimizer": {"state": {0: {"m": torch.ones(1)}}},
        },
        lambda w: {
            "params": behind("module.encoder_k.", {name: 0 * t for name, t in w.items()})
            | behind("module.encoder_q.", w)
            | {"module.fc.weight": torch.ones(9, 64), "module.queue": torch.ones(64, 8)}
        },
        lambda w: {name: t for name, t in w.items() if "num_batches" not in name},
    ],
)
def test_checkpoints_as_other_code_saves_them(tmp_path, wrap):
    network = build_backbone("resnet8", 32)
    torch.save(wrap(dict(network.state_dict())), tmp_path / "best.PTH")
    assert same_weights(fl.Encoder.load(tmp_path / "best.PTH", "resnet8").network, network)


def test_checkpoint_takes_the_benchmarks_preprocessing_and_says_so(leaves, tmp_path):
    ours = fl.encoder_of("leaves/ce")
    torch.save(ours.network.state_dict(), tmp_path / "a.pt")
    result = fl.evaluate(fl.Encoder.load(tmp_path / "a.pt", "resnet8", image_size=32), leaves)
    assert result.sessions == fl.evaluate("leaves/ce").sessions
    assert "mean, std assumed from the paper preset for leaves" in result.caption
    unstated = fl.Encoder.load(tmp_path / "a.pt", "resnet8")
    assert fl.encoder_of(unstated, leaves).transform.size == 48
    with pytest.raises(fl.FscilError, match="Give image_size, mean, std"):
        fl.Classifier(unstated)


def test_checkpoints_that_do_not_fit(tmp_path):
    def refusal(content, backbone="resnet8", **stated):
        torch.save(content, tmp_path / "a.pth")
        with pytest.raises(fl.FscilError) as error:
            fl.Encoder.load(tmp_path / "a.pth", backbone, **stated)
        return str(error.value)

    small, deep = (build_backbone(name, 32).state_dict() for name in ("resnet8", "resnet20"))
    assert "unexpected keys: layer1.1.conv1.weight" in refusal(deep)
    assert "missing keys: layer1.1.conv1.weight" in refusal(small, "resnet20")
    renamed = refusal({name.replace("downsample", "shortcut"): t for name, t in small.items()})
    assert "missing keys: layer2.0.downsample" in renamed
    assert "unexpected keys: layer2.0.shortcut" in renamed
    assert "should be (64, 3, 7, 7)" in refusal(small, "resnet18")
    assert "several encoders: a., b." in refusal(behind("a.", small) | behind("b.", small))
    assert fl.Encoder.load(tmp_path / "a.pth", "resnet8", prefix="b").backbone == "resnet8"
    assert "not finite" in refusal(small | {"bn1.bias": torch.full((16,), torch.nan)})
    assert "could run code" in refusal(torchvision.models.squeezenet1_1())
    assert "--backbone" in refusal(small, None)
    (tmp_path / "a.pth").write_bytes((tmp_path / "a.pth").read_bytes()[:999])
    with pytest.raises(fl.FscilError, match="damaged"):
        fl.Encoder.load(tmp_path / "a.pth", "resnet8")


def test_downloaded_file_cannot_name_code_to_run(tmp_path):
    (tmp_path / "nets.py").write_text("raise SystemExit")
    save_file(
        {"w": torch.ones(1)}, tmp_path / "a.safetensors", {"backbone": f"{tmp_path}/nets.py:N"}
    )
    with pytest.raises(fl.FscilError, match="Name it"):
        fl.encoder_of(tmp_path / "a.safetensors")


def test_reference_encoder_as_a_checkpoint_and_as_features(shared, cifar, cifar_dir, tmp_path):
    weights = load_file(shared / "reference/ce.safetensors")
    torch.save({"params": behind("module.encoder.", weights)}, tmp_path / "ce.pth")
    stated = ("--backbone", "resnet20")
    scoring = ("evaluate", "cifar100", "--data", cifar_dir, "--json", "--encoder")
    scored = json.loads(cli(*scoring, tmp_path / "ce.pth", *stated).stdout)
    assert_as_expected(shared, "ce", scored)
    as_given = cli(*scoring, shared / "reference/ce.safetensors")
    assert_as_expected(shared, "ce", json.loads(as_given.stdout))

    # Rows that no session reads stay zero, which saves encoding them.
    features = fl.features_of(fl.Encoder.load(tmp_path / "ce.pth", "resnet20"), cifar)
    values = np.zeros((60_000, 1, 64), np.float32)
    for rows in (cifar.base, cifar.shots, cifar.test):
        values[rows] = features[rows]
    np.savez(tmp_path / "ce.npz", train=values[:50_000], test=values[50_000:])
    scored = json.loads(cli(*scoring, tmp_path / "ce.npz", "--pretraining", "none").stdout)
    assert_as_expected(shared, "ce", scored)
    assert scored["setup"]["pretraining"] == "none"


@pytest.fixture(scope="module")
def saved_features(tmp_path_factory):
    path = tmp_path_factory.mktemp("features") / "mine.npz"
    fl.features_of("leaves/motic").save(path)
    return path


def test_feature_file_goes_wherever_a_model_does(saved_features, leaves):
    for head in ("ncm", "bayes"):
        ours = fl.evaluate("leaves/motic", head=head, draws=2)
        theirs = fl.evaluate(saved_features, "leaves", head=head, draws=2)
        assert (theirs.sessions, theirs.draws) == (ours.sessions, ours.draws)
    stated = fl.FeatureFile(saved_features, name="mine", pretraining="none")
    assert fl.compare([fl.evaluate(stated, leaves), "leaves/ce"])["group"].tolist() == [1, 1]
    assert fl.widgets.Stepper(stated, leaves).result.setup.model == "mine"
    assert list(fl.analysis.neighbourhoods(stated, benchmark=leaves)) == ["mine"]
    cka = fl.analysis.layer_cka([stated, "leaves/motic"], leaves, per_class=1)
    assert cka.matrix("mine", "MoTiC").shape == (1, 3)
    for needs_a_network in (
        lambda: fl.widgets.cam(stated, leaves),
        lambda: fl.evaluate(stated, leaves, mirror=True),
        lambda: fl.Classifier(saved_features),
    ):
        with pytest.raises(fl.FscilError, match="holds only features"):
            needs_a_network()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda a, y: a | {"train": a["train"][1:]}, r"\(2400, d\)"),
        (lambda a, y: a | {"test": a["test"][..., 1:]}, "but test ones"),
        (lambda a, y: a | {"test": a["test"] * np.where(y == 2, np.nan, 1)[:, None, None]}, "NaN"),
        (lambda a, y: {"x": a["train"]}, "has the arrays x"),
        (lambda a, y: a | {"train": np.array([{}] * 2400)}, "of numbers"),
        (lambda a, y: a | {"test_labels": np.roll(y, 1)}, "another order"),
    ],
)
def test_unfit_features_are_refused(saved_features, leaves, tmp_path, spoil, words):
    arrays, labels = dict(np.load(saved_features)), leaves.labels[leaves.source_rows[1]]
    np.savez(tmp_path / "good.npz", **arrays, test_labels=labels + 1)
    assert fl.evaluate(tmp_path / "good.npz", leaves).last > 50
    np.savez(tmp_path / "bad.npz", **spoil(arrays, labels))
    with pytest.raises(fl.FscilError, match=words):
        fl.evaluate(tmp_path / "bad.npz", leaves)


def test_one_array_is_not_called_damaged(leaves, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 3)))
    with pytest.raises(fl.FscilError, match=r"numpy\.savez"):
        fl.evaluate(tmp_path / "a.npy", leaves)
