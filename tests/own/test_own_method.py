"""The user's own method and head: whatever a built-in can do, they can too."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import cli, same_weights

import fscil_lab as fl
from fscil_lab.methods import METHODS, as_method, motic
from fscil_lab.methods.parts import CosineClassifier, widen
from fscil_lab.methods.presets import DATASETS, PRESETS


def train(benchmark, method, **options):
    return fl.train(benchmark, method, "smoke", **{"progress": False} | options)


@pytest.mark.parametrize("name", METHODS)
def test_copy_of_a_methods_file_has_its_presets(tmp_path, name):
    original = METHODS[name]
    copy = tmp_path / "copy.py"
    copy.write_text(Path(inspect.getfile(original)).read_text("utf-8"), "utf-8")
    copied = as_method(f"{copy}:{original.__name__}")
    for preset in PRESETS:
        for dataset in DATASETS:
            assert dict(copied.resolve(preset, dataset)) == dict(
                original().resolve(preset, dataset)
            )


def test_copy_of_motic_trains_as_motic_does(leaves, smoke_run, tmp_path):
    (tmp_path / "copy.py").write_text(Path(motic.__file__).read_text("utf-8"), "utf-8")
    run = train(leaves, f"{tmp_path}/copy.py:MoTiC")
    assert same_weights(run.encoder, smoke_run.encoder)
    assert not run.about["built_in"]


def test_order_of_defaults_presets_and_what_was_passed():
    class Mine(fl.MoTiC):
        presets = (fl.Preset("quick", new=2, lambda_ssc=0.7), fl.Preset("paper", on="soy", new=3))
        new: int = 1
        epochs: int = 7
        image_size: int = 64
        lambda_ssc: float = 0.5

    class Child(Mine):
        new: int = 9

    table = Mine(lr=0.3).explain("quick", "leaves").set_index("setting")
    assert table.loc[["new", "epochs", "lambda_ssc", "lr"]].to_numpy().tolist() == [
        ["2", "preset quick of Mine"],
        ["7", "default of Mine"],
        ["0.7", "preset quick of Mine"],
        ["0.3", "passed"],
    ]
    assert table.loc["stored_size"].tolist() == ["96", "follows image_size"]
    assert table.loc["lambda_moti"].tolist() == ["1.0", "preset quick of MoTiC"]
    assert table.loc["moti"].tolist() == ["True", "default"]
    assert [Mine().resolve("smoke", data).new for data in ("leaves", "soy")] == [1, 3]
    assert Child().resolve("quick", "leaves").new == 9


def test_misspelt_preset_row_is_refused():
    class Mine(fl.MoTiC):
        presets = (fl.Preset("quick", lamda_moti=1),)

    with pytest.raises(fl.FscilError, match="Did you mean lambda_moti"):
        Mine().resolve("quick", "leaves")
    with pytest.raises(fl.FscilError, match="Did you mean quick"):
        fl.Preset("quik")


def test_dry_run_needs_no_data_and_writes_nothing(tmp_path):
    arguments = "train plantvillage --method cec --preset paper --set lr=0.2 --dry-run"
    lines = [line.split() for line in cli(*arguments.split(), cwd=tmp_path).stdout.splitlines()]
    assert ["lr", "0.2", "passed"] in lines
    assert ["epochs", "100", "preset", "paper", "of", "CEC"] in lines
    assert "authors publish no recipe" in " ".join(lines[-1])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", METHODS)
def test_subclass_of_any_method_has_its_losses_called(leaves, name):
    class Mine(METHODS[name]):
        def losses(self, batch):
            return super().losses(batch) | {"mine": batch.features.square().mean()}

    run = train(leaves.subset(4, 2), Mine(epochs=1))
    assert (run.curves["mine"] > 0).all()


def test_frozen_classifier_is_stored(leaves):
    class Fixed(fl.Method):
        def build(self, encoder, classes):
            network = super().build(encoder, classes)
            network.classifier.requires_grad_(False)
            return network

        def after_step(self, batch):
            batch.network.classifier.weight.fill_(0.25).fill_diagonal_(1)

    weight = fl.Run(train(leaves, Fixed).folder, Fixed).network().classifier.weight
    assert torch.equal(weight, torch.full((20, 64), 0.25).fill_diagonal_(1))


@pytest.mark.parametrize("method", [fl.Baseline, fl.MoTiC, fl.CEC])
@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_encoder_lr_of_zero_freezes_the_encoder(leaves, method, optimizer):
    frozen = train(leaves, method(encoder_lr=0, optimizer=optimizer))
    assert same_weights(frozen.encoder, train(leaves, fl.Baseline(epochs=0)).encoder)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda views: views / 255, "from 0 to 255"),
        (lambda views: (views / 255 - 0.5) / 0.25, "Normalize"),
        (lambda views: (views / 255).round().byte(), "from 0 to 255"),
        (lambda views: views[:, 0], r"\(N, V, 3, H, W\)"),
        (lambda views: views.movedim(-3, -1), r"\(N, V, 3, H, W\)"),
        (lambda views: views.numpy(), "not ndarray"),
    ],
)
def test_wrong_views_are_refused(leaves, tmp_path, spoil, words):
    class Spoilt(fl.Method):
        def draw_views(self, images, aspects, generator):
            return spoil(super().draw_views(images, aspects, generator))

    with pytest.raises(fl.FscilError, match=words):
        train(leaves, Spoilt, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_typo_in_a_loss_leaves_the_folder_free(leaves, tmp_path):
    class Typo(fl.Method):
        def losses(self, batch):
            return {"ce": batch.feature.mean()}

    with pytest.raises(AttributeError, match="feature"):
        train(leaves, Typo, out=tmp_path)
    assert train(leaves, "baseline", out=tmp_path).folder == tmp_path


class Knowing(fl.NCM):
    """Always answers with the class whose name it is told."""

    favourite: str

    def scores(self, base, shots, queries):
        names = [*base.classes, *base.new_classes[: len(shots)]]
        return torch.tensor([float(name == self.favourite) for name in names]).repeat(
            len(queries), 1
        )


def test_own_head_in_training_and_sweeps_sees_the_class_names(leaves):
    heads = [Knowing(favourite=leaves.classes[label]) for label in (3, 27)]
    made = fl.sweep(leaves, "baseline", {"head": heads}, "smoke", validate=False, progress=False)
    assert [set(run.result.predictions[-1]) for run in made.runs] == [{3}, {27}]
    assert made.table()["head"].tolist() == [head.label for head in heads]
    run = made.runs[1]
    assert fl.evaluate(run) == fl.evaluate(run.folder, head=heads[1]) == run.result
    with pytest.raises(fl.FscilError, match="your own head, knowing"):
        fl.evaluate(run.folder)


def test_head_that_is_passed_replaces_a_methods_own(leaves):
    run = train(leaves, fl.CEC(head=fl.Bayes(favour_new=3)))
    assert fl.evaluate(run.folder).setup.head == "bayes (favour_new=3.0)"
    assert fl.CEC().resolve("fast", "cifar100").head == "own"
    with pytest.raises(fl.FscilError, match="no head of its own"):
        fl.MoTiC(head="own")


def test_head_from_a_file_on_the_command_line(tmp_path):
    (tmp_path / "ideas.py").write_text("import fscil_lab as fl\nclass Mine(fl.TEEN): pass")
    arguments = "train leaves --method baseline --preset smoke --set head=ideas.py:Mine --out run"
    assert cli(*arguments.split(), cwd=tmp_path).returncode == 0
    assert json.loads((tmp_path / "run/result.json").read_text())["setup"]["head"] == "mine"


def test_own_method_in_two_stages_and_later_sessions(leaves):
    class Mine(fl.TwoStage, fl.Incremental, fl.Method):
        def first_stage(self, seed):
            return fl.Stage(fl.Baseline().resolve("smoke", "leaves"), seed)

        def take_over(self, network, first, last_terms):
            assert last_terms["ce"] > 0
            network.encoder.load_state_dict(first.encoder.state_dict())

        def build(self, encoder, classes):
            return fl.Network(encoder, classifier=CosineClassifier(encoder.width, classes, 16))

        def train_session(self, session):
            widen(session.network.classifier, len(session.shots))
            means = session.encode(session.shots.ravel()).unflatten(0, session.shots.shape).mean(1)
            session.network.classifier.weight.data[-len(means) :] = F.normalize(means)

    run = train(leaves, Mine(encoder_lr=0))
    assert same_weights(run.encoder, train(leaves, "baseline").encoder)
    assert np.max(run.result.predictions[-1]) >= 35
    assert fl.evaluate(fl.Run(run.folder, Mine)) == run.result
