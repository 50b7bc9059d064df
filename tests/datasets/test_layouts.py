"""Folders as Kaggle, Roboflow and the well-known data sets ship them."""

import os
import sys
import unicodedata

import numpy as np
import pytest
from helpers import cli, picture, write_folder
from hypothesis import given
from hypothesis import strategies as st

import fscil_lab as fl
from fscil_lab.datasets.layout import read_layout

TREES = ("ash", "elm", "oak")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")


def lay(root, path_of, counts=(("train", 4), ("test", 2))):
    """Empty files at `path_of(part, tree, number)`. Returns each one's (part, tree)."""
    truth = {}
    for offset, (part, count) in enumerate(counts):
        for label, tree in enumerate(TREES):
            for index in range(count):
                path = root / path_of(part, tree, f"{offset}{label}{index}")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
                truth[path] = part, tree
    return truth


def read(root, choice=None):
    layout = read_layout(root, choice)
    return {
        layout.root / file: ("test" if file in (layout.tested or ()) else "train", name)
        for name, files in layout.classes.items()
        for file in files
    }


def table(path, header, rows, separator=","):
    path.write_text("\n".join(separator.join(map(str, row)) for row in [*header, *rows]))


@given(
    names=st.sampled_from(
        [
            ("train", "test"),
            ("Training", "Testing"),
            ("seg_train", "seg_test"),
            ("training_set", "test_set"),
            ("TrainSet", "TestSet"),
            ("train2017", "val2017"),
            ("Train Images", "Valid Images"),
        ]
    ),
    shape=st.sampled_from(
        ["{p}/{c}", "{p}/{p}/{c}", "{p}/{c}/images", "{c}/{p}", "{p}/images/{c}", "{p}/{c}/{c}"]
    ),
    wrapper=st.sampled_from(["", "archive/", "a (1)/data/"]),
)
def test_train_and_test_folders(tmp_path_factory, names, shape, wrapper):
    def path_of(part, tree, number):
        return f"{wrapper}{shape.format(p=names[part == 'test'], c=tree)}/{number}.jpg"

    root = tmp_path_factory.mktemp("set")
    truth = lay(root, path_of)
    assert read(root) == truth


def test_unlabelled_and_spare_parts_are_named(tmp_path):
    truth = lay(tmp_path, lambda part, tree, n: f"seg_{part}/seg_{part}/{tree}/{n}.jpg")
    lay(tmp_path, lambda part, tree, n: f"seg_pred/seg_pred/p{n}.jpg", [("pred", 1)])
    lay(tmp_path, lambda part, tree, n: f"val/{tree}/v{n}.jpg", [("val", 1)])
    assert read(tmp_path) == truth
    left_out = [file for files in read_layout(tmp_path).left_out.values() for file in files]
    assert len(left_out) == 6


def test_competition_with_an_unlabelled_test_folder(tmp_path):
    truth = lay(tmp_path, lambda part, tree, n: f"{part}/{n}.jpg")
    known = {path: about for path, about in truth.items() if about[0] == "train"}
    table(tmp_path / "labels.csv", [["id", "breed"]], [(p.stem, c) for p, (_, c) in known.items()])
    table(tmp_path / "sample_submission.csv", [["id", "breed"]], [(p.stem, "ash") for p in truth])
    assert read(tmp_path) == known
    assert len(read_layout(tmp_path).left_out["with no label"]) == 6


def test_roboflow_one_hot_tables(tmp_path):
    truth = lay(tmp_path, lambda part, tree, n: f"{part}/{n[1:]}.jpg")  # the same names in both
    for part in ("train", "test"):
        own = [(p.name, *(int(c == t) for t in TREES)) for p, (s, c) in truth.items() if s == part]
        table(tmp_path / part / "_classes.csv", [["filename", *TREES]], own, ", ")
    assert read(tmp_path) == truth
    with (tmp_path / "train/_classes.csv").open("a") as file:
        file.write("\n00.jpg, 1, 1, 0")
    with pytest.raises(fl.FscilError, match="ash and elm"):
        read(tmp_path)


@given(st.sampled_from(",;\t"), st.booleans(), st.sampled_from(["column", "two tables"]))
def test_one_folder_of_images_and_tables(tmp_path_factory, separator, title, how):
    root = tmp_path_factory.mktemp("set")
    truth = lay(root, lambda part, tree, n: f"images/IMG_{n}.jpg")
    header = [["My trees"]] * title + [["Class ID", "File", "Species", "Split"]]
    rows = [(TREES.index(c), f"images\\{p.name.lower()}", c, s) for p, (s, c) in truth.items()]
    if how == "column":
        table(root / "trees.csv", header, rows, separator)
    for part in ("train", "test") * (how != "column"):
        own = [row[:3] for row in rows if row[3] == part]
        table(root / f"{part}.csv", [row[:3] for row in header], own, separator)
    assert read(root) == truth


def test_tiny_imagenet(tmp_path):
    def path_of(part, tree, n):
        return f"train/{tree}/images/{n}.JPEG" if part == "train" else f"val/images/val_{n}.JPEG"

    truth = lay(tmp_path, path_of)
    rows = [(p.name, c, 0, 32, 44, 62) for p, (part, c) in truth.items() if part == "test"]
    table(tmp_path / "val/val_annotations.txt", [], rows, "\t")
    for tree in TREES:
        boxes = [(p.name, 0, 10, 63, 58) for p in (tmp_path / "train" / tree / "images").iterdir()]
        table(tmp_path / f"train/{tree}/{tree}_boxes.txt", [], boxes, "\t")
    lay(tmp_path, lambda part, tree, n: f"test/images/test_{n}.JPEG", [("unknown", 1)])
    assert read(tmp_path) == truth


def test_two_readings_are_both_named_and_can_be_chosen(tmp_path):
    truth = lay(tmp_path / "parts", lambda part, tree, n: f"part_{n[-1]}/{n}.jpg", [("train", 2)])
    rows = [(p.stem, c, p.stem[-1] + c) for p, (_, c) in truth.items()]
    table(tmp_path / "parts/meta.csv", [["image_id", "dx", "site"]], rows)
    with pytest.raises(fl.FscilError, match=r"'top' or 'meta\.csv'"):
        read(tmp_path / "parts")
    assert read(tmp_path / "parts", "meta.csv") == truth
    assert len(read_layout(tmp_path / "parts", "meta.csv:site").classes) == 6
    assert list(read_layout(tmp_path / "parts", "top").classes) == ["part_0", "part_1"]

    lay(tmp_path / "nested", lambda part, tree, n: f"{tree}/kind {n[-1]}/{n}.jpg", [("train", 2)])
    with pytest.raises(fl.FscilError, match=r"the 3 at the top.*the 6 deepest.*--classes"):
        read(tmp_path / "nested")
    assert tuple(read_layout(tmp_path / "nested", "top").classes) == TREES
    assert "elm/kind 1" in read_layout(tmp_path / "nested", "deepest").classes


def test_flat_parts_with_no_labels_are_never_classes(tmp_path):
    lay(tmp_path, lambda part, tree, n: f"{part}/{tree}.{n}.jpg")
    for reader in (fl.benchmark, fl.Classifier("leaves/ce").learn):
        with pytest.raises(fl.FscilError, match="no table gives their labels"):
            reader(tmp_path)


@pytest.mark.parametrize(
    "classes",
    [("train", "bus", "car"), ("train station", "test tube", "harbour"), ("a", "images", "b")],
)
def test_classes_that_only_sound_like_parts(tmp_path, classes):
    lay(tmp_path, lambda part, tree, n: f"{classes[TREES.index(tree)]}/{n}.jpg")
    assert set(read_layout(tmp_path).classes) == set(classes)


@linux_only
def test_linked_folders(photos, tmp_path):
    (tmp_path / "links").mkdir()
    for folder in photos.iterdir():
        (tmp_path / "links" / folder.name).symlink_to(folder)
    (tmp_path / "links/on a drive that is gone").symlink_to(tmp_path / "gone")
    linked = fl.benchmark(tmp_path / "links")
    assert linked.classes == fl.benchmark(photos).classes
    assert "on a drive that is gone" in linked.summary()


def test_no_photo_is_dropped_unmentioned(photos, tmp_path):
    for index, name in enumerate(["no suffix", "old.JPE", "saved.png_original"]):
        picture(0, 50 + index).save(photos / "class 1" / name, "PNG")
    picture(0, 60).save(photos / "class 1/raw.CR2", "TIFF")
    picture(0, 61).save(photos / "cover.png")
    (photos / "class 2/broken.jpg").write_text("no image")
    with pytest.raises(fl.FscilError, match=r"(?s)broken\.jpg.*--skip-broken"):
        fl.benchmark(photos)
    benchmark, model = fl.benchmark(photos, skip_broken=True), fl.Classifier("leaves/ce")
    learnt = repr(model.learn(photos, skip_broken=True))
    assert len(benchmark.used_rows()) == sum(model.classes.values()) == 63
    done = cli("train", photos, "--method", "baseline", "--preset", "smoke", "--skip-broken")
    for said in (benchmark.summary(), learnt, done.stderr):
        assert all(name in said for name in ("raw.CR2", "cover.png", "broken.jpg", "class 20"))
    assert "2 new classes: class 11, class 20" in done.stderr
    assert "raw.CR2" in model.predict(photos / "class 1").unreadable[0]


@linux_only
def test_a_class_has_one_name_everywhere(tmp_path):
    spellings = [
        " lead ",
        "new\nline",
        unicodedata.normalize("NFD", "ærø é"),
        os.fsdecode(b"\xe9rable"),
    ]
    names = {"lead", "new\nline", "ærø é", "érable"}
    root = write_folder(tmp_path / "photos", spellings, 9)
    benchmark, model = fl.benchmark(root), fl.Classifier("leaves/ce")
    model.learn(root)
    benchmark.export(tmp_path / "lists")
    again = fl.benchmark(root, lists=tmp_path / "lists")
    assert set(benchmark.classes) == set(model.classes) == names
    assert (again.classes, again.test.tolist()) == (benchmark.classes, benchmark.test.tolist())
    assert "érable" in model.predict(root).table().spreadsheet().decode()
    model.forget(spellings[2])
    assert benchmark.classes[benchmark.label(spellings[2])] == "ærø é"


@given(st.sampled_from([None, 3]), st.integers(1, 8), st.integers(0, 99))
def test_seeded_redraws_come_back_from_lists(leaves, tmp_path_factory, seed, shots, draw):
    original, folder = leaves.with_shots(shots, seed), tmp_path_factory.mktemp("lists")
    original.export(folder)
    assert np.array_equal(
        fl.benchmark("leaves", lists=folder).draw_shots(draw), original.draw_shots(draw)
    )


def test_lists_with_fewer_base_classes(leaves, tmp_path):
    leaves.export(tmp_path)
    fewer, direct = (
        fl.benchmark("leaves", lists=lists, base=16, ways=4) for lists in (tmp_path, None)
    )
    assert fewer.protocol == fl.Protocol(16, 4, 5, 6)
    assert all(
        np.array_equal(getattr(fewer, p), getattr(direct, p)) for p in ("base", "shots", "test")
    )


@pytest.mark.parametrize(
    ("labels", "cause"), [(["ash.", "ash", "elm"], "a final stop"), (["", "", ""], "no labels")]
)
def test_faulty_label_table_is_named(tmp_path, labels, cause):
    (tmp_path / "images").mkdir()
    for number in range(3):
        (tmp_path / f"images/{number}.jpg").touch()
    rows = [f"{number}.jpg,{label}" for number, label in enumerate(labels)]
    (tmp_path / "labels.csv").write_text("\n".join(["filename,label", *rows]))
    with pytest.raises(fl.FscilError, match=cause):
        read_layout(tmp_path)
