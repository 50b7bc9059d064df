import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest
import timm
import torch
from helpers import COMMAND, cli, picture, write_folder
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fscil_lab as fl
from fscil_lab.analysis import Explainer
from fscil_lab.encoders import backbones
from fscil_lab.features.extract import Embedder

ENCODER = "leaves/motic"


@pytest.fixture
def model(photos):
    taught = fl.Classifier(ENCODER)
    taught.learn(photos)
    return taught


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "my model.fscil")
    return tmp_path / "my model.fscil"


def test_clothing_with_dinov2(shared, tmp_path):
    """Downloads DINOv2-small."""
    others = []
    for folder in sorted((shared / "data/clothing").iterdir()):
        files = sorted(folder.iterdir())
        others += files[5:]
        (tmp_path / "five" / folder.name).mkdir(parents=True)
        for file in files[:5]:
            shutil.copy(file, tmp_path / "five" / folder.name)
    assert cli("learn", "model", "five", cwd=tmp_path, HF_HUB_OFFLINE="0").returncode == 0
    once = fl.Classifier.load(tmp_path / "model")
    answers = once.predict(others)
    assert sum(
        a.label == path.parent.name for a, path in zip(answers, others, strict=True)
    ) >= 0.8 * len(others)
    leaves = sorted((shared / "data/plantvillage/color").glob("*/*"))[::200]
    assert sum(a.unfamiliar for a in once.predict(leaves)) >= 0.9 * len(leaves)
    assert sum(a.unfamiliar for a in answers) <= 0.12 * len(answers)


def test_ncm_is_the_nearest_mean(model, photos):
    model.head = "ncm"

    def feature(image):
        pixels = torch.tensor(
            [*model.encoder.transform.picture(image).tobytes()], dtype=torch.uint8
        )
        return Embedder(model.encoder, model.device)(pixels.view(1, 32, 32, 3).permute(0, 3, 1, 2))[
            0
        ]

    (answer,) = model.predict(picture(2, 77), top=9)
    mean = torch.stack([feature(picture(2, index)) for index in range(10)]).mean(0)
    assert dict(answer.top)["class 3"] == pytest.approx(
        torch.cosine_similarity(feature(picture(2, 77)), mean).mean().item(), abs=1e-4
    )
    assert (answer.label, len(answer.top)) == ("class 3", 6)


def test_same_photo_twice_changes_nothing(model, saved, photos, tmp_path):
    before = saved.read_bytes()
    picture(0, 3).save(tmp_path / "renamed.bmp")
    assert model.learn(photos).repeats == 60
    assert model.learn([tmp_path / "renamed.bmp", picture(0, 4)], "class 1").repeats == 2
    with fl.Classifier.editing(saved) as again:
        again.learn(photos)
    assert (saved.read_bytes(), model.classes["class 1"]) == (before, 10)


def test_large_jpeg_is_the_same_photo_as_its_pil_image(tmp_path):
    picture(0, 0, (2400, 1800)).save(tmp_path / "large.jpg")
    model = fl.Classifier(ENCODER)
    with Image.open(tmp_path / "large.jpg") as image:
        assert model.learn([tmp_path / "large.jpg", image], "one").repeats == 1


def test_rename_forget_and_correct(model):
    model.rename("class 1", "rose")
    model.forget("class 2")
    assert model.predict(picture(0, 50))[0].label == "rose"
    assert "class 2" not in dict(model.predict(picture(1, 50), top=9)[0].top)
    with pytest.raises(fl.FscilError, match="belongs to 'rose'"):
        model.learn([picture(9, 9), picture(0, 0)], "tulip")
    assert "tulip" not in model.classes
    model.correct(picture(0, 0), "tulip")
    assert (model.classes["rose"], model.classes["tulip"]) == (9, 1)
    for bad, words in (
        (("rose", "tulip"), "already"),
        (("rosa", "x"), "Did you mean rose"),
        (("rose", "Tulip"), "letter case"),
    ):
        with pytest.raises(fl.FscilError, match=words):
            model.rename(*bad)


def test_folder_shapes(tmp_path):
    write_folder(tmp_path / "zip/inner", ["a", "b"], 2)
    write_folder(tmp_path / "sides/train", ["c", "d"], 2, first=2)
    write_folder(tmp_path / "sides/test", ["c", "d"], 1, first=4)
    write_folder(tmp_path / "only", ["e"], 2, first=5)
    write_folder(tmp_path, ["flat"], 2, first=7)
    model = fl.Classifier(ENCODER)
    for folder in ("zip", "sides", "only", "flat"):
        model.learn(tmp_path / folder)
    assert model.classes == dict.fromkeys(["a", "b", "c", "d", "e", "flat"], 2)
    write_folder(tmp_path / "flat", ["old"], 1, first=9)
    with pytest.raises(fl.FscilError, match="both photos"):
        model.learn(tmp_path / "flat")


def test_broken_photo_stops_learning_but_not_predicting(saved, photos):
    (photos / "class 1/broken.jpg").write_text("no image")
    before = saved.read_bytes()
    assert "broken.jpg" in cli("learn", saved, photos).stderr
    assert saved.read_bytes() == before
    done = cli("predict", saved, photos / "class 1", photos / "gone.png", "--json")
    assert (done.returncode, {a["label"] for a in json.loads(done.stdout)}) == (1, {"class 1"})
    assert len(json.loads(done.stdout)) == 10
    assert "broken.jpg" in done.stderr
    assert "gone.png" in done.stderr


def test_damaged_newer_and_foreign_files_are_named(saved, tmp_path):
    whole = saved.read_bytes()
    for content in (whole[:-100], whole[:-4] + b"\1\2\3\4", b"", b"\x80\x04pickle"):
        (tmp_path / "bad.fscil").write_bytes(content)
        with pytest.raises(fl.FscilError, match=r"bad\.fscil is damaged"):
            fl.Classifier.load(tmp_path / "bad.fscil")
    with safe_open(saved, "pt") as file:
        metadata = file.metadata()
    newer = json.dumps(json.loads(metadata["fscil_lab"]) | {"version": 99})
    save_file(load_file(saved), tmp_path / "new.fscil", metadata | {"fscil_lab": newer})
    with pytest.raises(fl.FscilError, match=r"new\.fscil has classifier format 99"):
        fl.Classifier.load(tmp_path / "new.fscil")
    with pytest.raises(fl.FscilError, match="other weights"):
        fl.Classifier.load(saved, "leaves/ce")


def test_saving_never_loses_anothers_work(model, saved):
    other = fl.Classifier.load(saved)
    other.learn(picture(9, 0), "theirs")
    other.save(saved)
    for stale in (model, fl.Classifier(ENCODER)):
        with pytest.raises(fl.FscilError, match="overwrite=True"):
            stale.save(saved)
    assert "theirs" in fl.Classifier.load(saved).classes


def test_full_disk_leaves_the_earlier_model(model, saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    model.learn(picture(9, 0), "more")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert not list(saved.parent.glob("*.partial"))


def test_kill_while_saving_leaves_the_earlier_model_usable(saved, tmp_path):
    more = write_folder(tmp_path / "more", ["new"], 1, first=30)
    script = "import os; from fscil_lab.cli import main; os.fsync = lambda _: os._exit(9); main()"
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, "learn", saved, more]).returncode == 9
    assert saved.read_bytes() == before
    with fl.Classifier.editing(saved) as model:  # the dead process's lock does not block
        model.learn(more)


def test_two_learn_commands_at_once_lose_no_class(tmp_path):
    folders = [
        write_folder(tmp_path / name, [name], 30, first=40 * i) for i, name in enumerate("abc")
    ]
    commands = [
        subprocess.Popen([*COMMAND, "learn", tmp_path / "m", f, "--encoder", ENCODER])
        for f in folders
    ]
    assert [command.wait() for command in commands] == [0, 0, 0]
    assert sorted(fl.Classifier.load(tmp_path / "m").classes) == ["a", "b", "c"]


def test_offline_names_the_encoders_that_work(photos, tmp_path):
    done = cli(
        "learn",
        tmp_path / "m",
        photos,
        HF_HOME=str(tmp_path / "empty"),
        HF_HUB_CACHE=str(tmp_path / "empty"),
    )
    assert (done.returncode, (tmp_path / "m").exists()) == (1, False)
    assert "needs a network" in done.stderr
    assert "cifar100/motic" in done.stderr


def test_csv_and_classes_commands(saved, photos):
    assert (
        "=1+1: 10"
        in cli("classes", saved, "--rename", "class 1", "=1+1", "--forget", "class 2").stdout
    )
    text = cli("predict", saved, photos / "class 1", "--csv").stdout
    assert text.startswith("\ufeffpath,label,score")
    assert {row["label"] for row in csv.DictReader(io.StringIO(text))} == {"'=1+1"}


@pytest.mark.parametrize(
    "name", ["test_vit.r160_in1k", "test_resnet.r160_in1k", "test_convnext.r160_in1k"]
)
def test_any_timm_model_learns_explains_and_is_checked(photos, tmp_path, monkeypatch, name):
    """With seeded weights in place of a download."""

    def weights(seed):
        def create(name):
            torch.manual_seed(seed)
            return timm.create_model(name, num_classes=0)

        monkeypatch.setattr(backbones, "pretrained_timm_model", create)

    weights(0)
    model = fl.Classifier(name)
    model.learn(photos)
    model.save(tmp_path / "m")
    assert fl.Classifier.load(tmp_path / "m").predict(picture(2, 50))[0].label == "class 3"
    assert fl.evaluate(name, fl.benchmark(photos)).setup.pretraining == "r160_in1k"
    pixels = torch.randint(256, (1, 3, 160, 160), dtype=torch.uint8)
    maps = Explainer(model.encoder, model.prototypes(), list(model.classes)).maps(pixels, [0])
    assert (maps.shape, maps.max()) == ((1, 160, 160), pytest.approx(1, abs=0.01))
    weights(1)
    with pytest.raises(fl.FscilError, match="other weights"):
        fl.Classifier.load(tmp_path / "m")
