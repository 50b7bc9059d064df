import json
import os
import shutil

import numpy as np
import pytest
import torch
from helpers import picture, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fscil_lab as fl
from fscil_lab.datasets.splitting import split_groups
from fscil_lab.images import files
from fscil_lab.images.transform import TestTransform

SMALL = TestTransform(16, 16)


def contents(benchmark):
    sides = [benchmark.base, benchmark.shots.ravel(), benchmark.test]
    return benchmark.classes, [benchmark.images.read(rows, SMALL).tolist() for rows in sides]


def squares(benchmark, rows):
    pixels, _, slots = benchmark.images.squares(rows, 16)
    return pixels[slots]


def names(benchmark, rows):
    return {benchmark.images.ids[row] for row in rows}


def test_numbered_classes_sort_as_numbers(photos):
    benchmark = fl.benchmark(photos)
    assert [name.split()[1] for name in benchmark.classes] == ["1", "2", "3", "10", "11", "20"]
    assert not benchmark.published
    assert "not a published split" in repr(benchmark)


def test_untidy_folder_equals_a_clean_one(photos, tmp_path):
    untidy = shutil.copytree(photos, tmp_path / "download" / "photos, 叶子 (1)")
    kinds = [(".PNG", {}), (".tif", {}), (".webp", {"lossless": True}), (".BMP", {})]
    for index, path in enumerate(sorted(untidy.glob("*/*.png"))):
        suffix, options = kinds[index % 4]
        with Image.open(path) as opened:
            image = opened.convert("RGBA" if suffix == ".PNG" else "RGB")
        path.unlink()
        image.save(path.with_suffix(suffix), **options)
    for litter in (".DS_Store", "class 1/._photo 1.png", "class 2/Thumbs.db", "class 3/notes.txt"):
        (untidy / litter).write_bytes(b"litter")
    for stray in (
        "../__MACOSX/x/a.png",
        ".ipynb_checkpoints/a.png",
        "class 1/.ipynb_checkpoints/b.png",
        "cover.png",
    ):
        (untidy / stray).parent.mkdir(parents=True, exist_ok=True)
        picture(9, 9).save(untidy / stray)
    assert contents(fl.benchmark(tmp_path / "download")) == contents(fl.benchmark(photos))


def test_split_follows_its_seed(photos):
    tests = [fl.benchmark(photos, split_seed=seed).test.tolist() for seed in (0, 0, 1)]
    assert tests[0] == tests[1] != tests[2]


def test_all_broken_images_are_named_at_once(photos):
    (photos / "class 1/empty.jpg").touch()
    (photos / "class 2/pointer.JPG").write_text("version https://git-lfs.github.com/spec/v1")
    (photos / "class 20/cut.png").write_bytes((photos / "class 1/photo 0.png").read_bytes()[:200])
    with pytest.raises(fl.FscilError, match=r"(?s)3 image.*empty\.jpg.*pointer\.JPG.*cut\.png"):
        fl.benchmark(photos)


def test_class_with_too_few_images_is_named(photos):
    for index in range(6):
        (photos / f"class 20/photo {index}.png").unlink()
    with pytest.raises(fl.FscilError, match="'class 20' has 3 training images of 5"):
        fl.benchmark(photos)


@pytest.mark.parametrize("seed", range(4))
def test_renamed_copy_is_never_on_both_sides(photos, seed):
    for index, path in enumerate(sorted(photos.glob("class 1/*"))):
        shutil.copy(path, path.with_name(f"copy {index}.png"))
        if index < 4:
            shutil.copy(path, photos / "class 2" / f"misfiled {index}.png")
    benchmark = fl.benchmark(photos, split_seed=seed)
    assert benchmark.repeats() == 0
    assert "10 repeated" in benchmark.note


def test_own_train_and_test_folders(tmp_path):
    write_folder(tmp_path / "Train", ["a", "b", "c"], 6)
    write_folder(tmp_path / "TEST", ["A", "b", "c"], 2, first=6)
    shutil.copy(tmp_path / "Train/a/photo 0.png", tmp_path / "TEST/A/leak.png")
    benchmark = fl.benchmark(tmp_path)
    assert benchmark.classes == ("a", "b", "c")
    assert names(benchmark, benchmark.test) == {
        f"TEST/{c}/photo {i}.png" for c in "Abc" for i in (6, 7)
    }


def test_class_that_is_called_train(tmp_path):
    write_folder(tmp_path, ["bus", "test", "train"], 8)
    write_folder(tmp_path / "train", ["steam"], 1, first=8)
    assert fl.benchmark(tmp_path).classes == ("bus", "test", "train")


@pytest.mark.parametrize("how", ["pattern", "table", "leaf map"])
def test_photos_of_one_leaf_stay_together(tmp_path, how):
    root, leaf_of = tmp_path / "leaves", {}
    for label in range(3):
        (root / f"c{label}").mkdir(parents=True)
        for index in range(20):
            name = f"c{label}/x___Leaf{label}{index // 4} shot{index % 4}.png"
            picture(label, index).save(root / name)
            leaf_of[name] = f"{label}{index // 4}"
    rows = [f"{name.split('/')[1].upper()};{leaf}" for name, leaf in leaf_of.items()]
    (tmp_path / "groups.csv").write_text("\r\n".join(["Filename;Group", *rows]), "utf-8-sig")
    leaf_map = {
        n.split("___")[1][:-4].lower(): [f"{n[:2]}:::{leaf}"] for n, leaf in leaf_of.items()
    }
    (tmp_path / "leaf-map.json").write_text(json.dumps(leaf_map))
    options = {
        "pattern": {"group_pattern": r"leaf(\d+)"},
        "table": {"groups": tmp_path / "groups.csv"},
        "leaf map": {"groups": tmp_path / "leaf-map.json"},
    }

    def leaves_on_both_sides(benchmark):
        train, test = np.append(benchmark.base, benchmark.pool), benchmark.test
        return {leaf_of[n] for n in names(benchmark, train)} & {
            leaf_of[n] for n in names(benchmark, test)
        }

    assert leaves_on_both_sides(fl.benchmark(root))
    assert not leaves_on_both_sides(fl.benchmark(root, **options[how]))


def test_group_pattern_that_matches_nothing_is_refused(photos):
    with pytest.raises(fl.FscilError, match="matches no file"):
        fl.benchmark(photos, group_pattern="plant")


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), min_size=1), st.integers(0, 99))
def test_no_group_is_ever_cut(pairs, seed):
    labels, groups = np.array(pairs).T
    rows = np.arange(len(pairs))
    train, test = split_groups(rows, labels, groups, seed, lambda count: count // 3)
    assert sorted([*train, *test]) == rows.tolist()
    assert not set(groups[train]) & set(groups[test])


def test_exported_lists_come_back_however_they_are_saved(photos, tmp_path):
    original = fl.benchmark(photos, base=2, ways=2, shots=3, split_seed=5)
    original.export(tmp_path / "lists")
    for path in list((tmp_path / "lists").iterdir()):
        lines = [
            f"data\\{line.upper().replace('/', chr(92))} " for line in path.read_text().splitlines()
        ]
        path.write_bytes(("\r\n".join(lines) + "\r\n\r\n").encode("utf-8-sig"))
    again = fl.benchmark(photos, lists=tmp_path / "lists")
    assert contents(again) == contents(original)
    assert set(again.pool) == set(original.pool)
    with pytest.raises(fl.FscilError, match="already holds another"):
        original.export(tmp_path / "lists")


def test_lists_that_train_on_a_test_image_are_refused(photos, tmp_path):
    benchmark = fl.benchmark(photos)
    benchmark.export(tmp_path / "lists")
    with (tmp_path / "lists/session_1.txt").open("a") as file:
        print(benchmark.images.ids[benchmark.test[0]], file=file)
    with pytest.raises(fl.FscilError, match="train on test images"):
        fl.benchmark(photos, lists=tmp_path / "lists")


def test_cache_decodes_once_and_notices_a_changed_file(photos, monkeypatch):
    benchmark = fl.benchmark(photos)
    rows = benchmark.base
    before = squares(benchmark, rows)
    with monkeypatch.context() as patch:
        patch.setattr(files, "decode", None)
        pixels, aspects, slots = fl.benchmark(photos).images.squares(rows, 16)
    assert isinstance(pixels, np.memmap)
    assert np.array_equal(pixels[slots], before)
    assert np.allclose(aspects, 40 / 30)

    path = photos / benchmark.images.ids[rows[0]]
    status = path.stat()
    picture(50, 50).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = squares(benchmark, rows)
    assert (after != before).any((1, 2, 3)).tolist() == [True] + [False] * (len(rows) - 1)
    assert torch.equal(torch.tensor(after).permute(0, 3, 1, 2), benchmark.images.read(rows, SMALL))
