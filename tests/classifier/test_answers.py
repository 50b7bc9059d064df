"""Scoring, choosing, sorting and exporting; and a run as a classifier."""

import json
import shutil

import numpy as np
import pytest
from helpers import ROOT, cli, picture, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fscil_lab as fl
from fscil_lab.classifier.sorting import folder_name

ENCODER = "leaves/motic"


class Farthest(fl.Head):
    sign: float = 1.0

    def scores(self, base, shots, queries):
        return self.sign * fl.NCM().scores(base, shots, queries)


@pytest.fixture
def model(photos):
    taught = fl.Classifier(ENCODER)
    taught.learn(photos)
    return taught


def test_the_order_of_learning_changes_nothing(model, photos):
    other = fl.Classifier(ENCODER)
    for file in sorted(photos.glob("*/*"), reverse=True):
        other.learn(file, file.parent.name)
    tried = [picture(label, 60) for label in range(8)]
    for one, two in zip(model.predict(tried), other.predict(tried), strict=True):
        assert (one.label, one.unfamiliar) == (two.label, two.unfamiliar)
        assert one.probability == pytest.approx(two.probability, abs=1e-3)


@pytest.mark.parametrize("head", ["bayes", "lda"])
def test_a_run_answers_as_its_result_did(tmp_path, head):
    generator = np.random.default_rng(0)
    for label in range(6):  # noisy enough for mistakes
        (folder := tmp_path / f"photos/{label}").mkdir(parents=True)
        for index in range(12):
            picture(label if generator.random() < 0.7 else index, 99 * label + index).save(
                folder / f"{index}.png"
            )
    method = fl.MoTiC(head=head, mirror=True)
    run = fl.train(fl.benchmark(tmp_path / "photos", ways=1), method, "smoke", progress=False)
    fl.Classifier(run).save(tmp_path / "m")
    model, split = fl.Classifier.load(tmp_path / "m"), run.benchmark
    answers = model.predict([tmp_path / "photos" / split.images.ids[row] for row in split.test])
    assert [a.label for a in answers] == [split.classes[c] for c in run.result.predictions[-1]]
    assert run.result.last < 100
    empty = fl.Classifier(run.folder)
    assert (empty.classes, empty.head.name, empty.mirror) == ({}, head, True)


def test_own_head_is_asked_for_again_with_its_settings(model, tmp_path):
    model.head = Farthest(sign=-1)
    model.save(tmp_path / "m")
    with pytest.raises(fl.FscilError, match="your own head, farthest"):
        fl.Classifier.load(tmp_path / "m")
    assert fl.Classifier.load(tmp_path / "m", head=Farthest).predict(picture(2, 50))[0].score < 0


def test_version_1_model_goes_on_learning(tmp_path):
    (stored,) = (ROOT / "tests/stored/1").glob("*.fscil")
    before = fl.Classifier.load(shutil.copy(stored, tmp_path / "m")).classes
    with fl.Classifier.editing(tmp_path / "m") as model:
        model.learn([picture(40, index) for index in range(3)], "later")
    again = fl.Classifier.load(tmp_path / "m")
    assert (again.classes, again.head.name) == (before | {"later": 3}, "lda")
    assert again.predict(picture(40, 9))[0].label == "later"


def test_score_counts_mistakes_and_never_tests_on_what_it_learnt(model, photos, tmp_path):
    tried = write_folder(tmp_path / "tried", ["CLASS 1", "class 2", "stranger"], 2, first=50)
    picture(0, 70).save(tried / "class 2/wrong.png")
    model.save(tmp_path / "m")
    done = cli("score", tmp_path / "m", tried, "--json", "--gallery", tmp_path / "wrong.html")
    found = json.loads(done.stdout)
    truths = {"CLASS 1": "class 1", "class 2": "class 2"}
    files = [file for name in truths for file in (tried / name).iterdir()]
    wrong = {
        str(f)
        for f, a in zip(files, model.predict(files), strict=True)
        if a.label != truths[f.parent.name]
    }
    assert {mistake["path"] for mistake in found["mistakes"]} == wrong != set()
    assert found["accuracy"] == pytest.approx(100 - 20 * len(wrong))
    assert (set(found["per_class"]), "stranger" in done.stderr) == ({"class 1", "class 2"}, True)
    assert (tmp_path / "wrong.html").read_text("utf-8").count("<img") == len(wrong)

    noise = {name: [picture(0, 10 * k + i) for i in range(2)] for k, name in enumerate("abcdef", 9)}
    guessing = fl.Classifier(ENCODER)
    guessing.learn(noise)
    assert guessing.score(noise).accuracy == pytest.approx(guessing.check().accuracy)
    assert guessing.score(noise).accuracy < 60


def test_choose_saves_the_winner_and_overwrites_nothing(tmp_path):
    photos = write_folder(tmp_path / "photos", list("abcd"), 3)
    chosen = fl.choose(photos, [ENCODER, "leaves/ce"], [Farthest(sign=-1), "ncm"])
    assert (chosen.model.head.name, chosen.table["head"].iloc[0]) == ("ncm", "ncm")
    arguments = "choose", photos, "--encoder", ENCODER, "--out", tmp_path / "m"
    assert [cli(*arguments).returncode for _ in range(2)] == [0, 1]
    assert fl.Classifier.load(tmp_path / "m").classes == dict.fromkeys("abcd", 3)
    next((photos / "b").iterdir()).unlink()
    with pytest.raises(fl.FscilError, match="These have fewer: b"):
        fl.choose(photos, [ENCODER])


def test_sorting_copies_and_never_moves_or_overwrites(model, tmp_path):
    model.rename("class 1", "../up")
    for folder, index in (("a", 50), ("b", 51)):
        (tmp_path / "new" / folder).mkdir(parents=True)
        picture(0, index).save(tmp_path / "new" / folder / "photo.png")
    answers, out = model.predict(tmp_path / "new"), tmp_path / "sorted"
    assert [answers.sort_into(out) for _ in range(2)] == [2, 0]
    (folder,) = out.iterdir()
    originals = {file.read_bytes() for file in (tmp_path / "new").glob("*/*")}
    assert {file.read_bytes() for file in folder.iterdir()} == originals
    assert len(originals) == 2

    Image.effect_noise((40, 30), 90).save(tmp_path / "static.png")
    model.predict(tmp_path / "static.png", error_rate=0.01).sort_into(out)
    assert (out / "not sure/static.png").exists()


@given(
    st.lists(
        st.text(min_size=1) | st.sampled_from(["..", "CON", "a/b", "a_b", "not sure"]), unique=True
    )
)
def test_every_class_gets_a_safe_folder_of_its_own(names):
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    assert not [
        f for f in folders if set(f) & set("/\\:\0") or f[0] == "." or f in ("CON", "not sure")
    ]


@pytest.mark.parametrize(("head", "mirror", "zoom"), [("lda", False, 1), ("bayes", True, 1.5)])
def test_export_agrees_with_predict(tmp_path, head, mirror, zoom):
    onnxruntime = pytest.importorskip("onnxruntime")
    photos = fl.demo_photos(tmp_path / "photos")
    encoder = fl.recording(ENCODER).encoder
    encoder.zoom = zoom
    model = fl.Classifier(encoder, head=head, mirror=mirror)
    for week in ("week 2", "week 1"):
        model.learn(photos / week)
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for number, file in enumerate(sorted((photos / "unsorted").iterdir())):
        image = Image.open(file).resize((20 + 30 * number, 100))
        (chances,) = session.run(["probabilities"], {"image": np.asarray(image)})
        (answer,) = model.predict(image)
        assert chances[classes.index(answer.label)] == pytest.approx(answer.probability, abs=0.05)
    assert str(ROOT).encode() not in (tmp_path / "m.onnx").read_bytes()
    with pytest.raises(fl.FscilError, match="exists"):
        model.export(tmp_path / "m.onnx")
