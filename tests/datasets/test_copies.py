"""Leaks and identity go by the pictures, not by their names or their files' bytes."""

import io
import shutil

import numpy as np
import pytest
from helpers import picture, write_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fscil_lab as fl
from fscil_lab.images import copies
from fscil_lab.images.files import FileImages
from fscil_lab.images.walk import image_files


def photo(benchmark, row):
    return Image.fromarray(benchmark.images.pixels[row])


def write(root, benchmark, rows, name=lambda name: name, suffix="jpg"):
    for row in rows:
        folder = root / name(benchmark.classes[benchmark.labels[row]])
        folder.mkdir(parents=True, exist_ok=True)
        photo(benchmark, row).resize((96, 96), Image.Resampling.BICUBIC).save(
            folder / f"{row}.{suffix}", quality=90
        )
    return root


def first(benchmark, rows, labels, count=10):
    return [row for label in labels for row in rows[benchmark.labels[rows] == label][:count]]


@given(
    row=st.integers(0, 3599),
    kind=st.sampled_from(["JPEG", "WEBP", "PNG"]),
    size=st.tuples(*[st.integers(96, 300)] * 2),
    mode=st.sampled_from(["RGB", "L"]),
)
def test_copy_is_matched_to_its_original_alone(leaves, row, kind, size, mode):
    file = io.BytesIO()
    photo(leaves, row).resize(size, Image.Resampling.BICUBIC).convert(mode).save(
        file, kind, quality=85
    )
    signature = np.frombuffer(copies.signature(Image.open(file).convert("RGB")), np.uint8)
    assert copies.copies(signature[None], leaves.images.signatures(np.arange(3600))).tolist() == [
        [0, row]
    ]


@given(st.integers(0, 999))
def test_search_finds_the_pairs_of_a_plain_loop(seed):
    generator = np.random.default_rng(seed)
    bits = generator.integers(2, size=352) ^ (generator.random((300, 352)) < 0.04)
    means = generator.integers(100, 108, (300, 4))
    signatures = np.hstack([np.packbits(bits, 1), means]).astype(np.uint8)
    weights, grey = np.where(np.arange(352) < 64, 2, 1), np.ptp(means, axis=1) <= 1
    literal = [
        [i, j]
        for i in range(300)
        for j in np.flatnonzero((bits != bits[i]) @ weights <= 32)
        if abs(means[i, 0] - means[j, 0]) <= 2
        if grey[i] or grey[j] or abs(means[i] - means[j]).max() <= 5
    ]
    assert sorted(copies.copies(signatures, signatures).tolist()) == literal


def test_distinct_plantvillage_leaves_stay_apart(shared):
    root = shared / "data/plantvillage/color"
    files = image_files(root)
    signatures = FileImages(root, files).signatures(np.arange(len(files)))
    pairs = copies.copies(signatures, signatures)
    assert [(files[i], files[j]) for i, j in pairs if i < j] == []


@pytest.mark.parametrize("seed", range(3))
def test_copies_never_cross_a_split_that_we_make(leaves, tmp_path, seed):
    for suffix in ("jpg", "webp", "png"):
        write(tmp_path, leaves, first(leaves, leaves.pool, range(20, 24)), suffix=suffix)
    made = fl.benchmark(tmp_path, split_seed=seed)
    trained, tested = (
        {made.images.ids[r].split(".")[0] for r in rows}
        for rows in ([*made.base, *made.pool], made.test)
    )
    assert (len(trained | tested), trained & tested) == (40, set())


def test_data_check_names_both_files(leaves, tmp_path):
    write(tmp_path / "train", leaves, first(leaves, leaves.base, range(3)), suffix="png")
    write(tmp_path / "test", leaves, first(leaves, leaves.test, range(3)))
    row, (one, other) = leaves.base[0], leaves.classes[:2]
    photo(leaves, row).resize((200, 200), Image.Resampling.BICUBIC).save(
        tmp_path / "test" / other / "copy.jpg"
    )
    made = fl.benchmark(tmp_path)
    assert f"test/{other}/copy.jpg = train/{one}/{row}.png" in made.summary()
    assert len(made.test) == 30


def test_shipped_encoder_knows_its_pictures_and_classes(leaves, tmp_path):
    unseen = first(leaves, leaves.pool, range(20, 24))
    assert fl.evaluate("leaves/motic", write(tmp_path / "unseen", leaves, unseen)).last > 30
    for folder, rows, prefix, words in (
        ("as base", leaves.base, "a", "images that the encoder was trained on"),
        ("as new", leaves.base, "z", "calls 1 classes new"),
        ("held out", leaves.test, "z", "calls 1 classes new"),
    ):
        shutil.copytree(tmp_path / "unseen", tmp_path / folder)
        write(tmp_path / folder, leaves, first(leaves, rows, [3]), lambda _, name=prefix: name)
        with pytest.raises(fl.FscilError, match=words):
            fl.evaluate("leaves/motic", tmp_path / folder)


def test_shipped_cifar_encoder_knows_its_pictures(cifar, tmp_path):
    with pytest.raises(fl.FscilError, match="classes new"):
        fl.evaluate(
            "cifar100/ce", write(tmp_path, cifar, first(cifar, cifar.base, range(4)), str.upper)
        )


def test_same_names_and_other_pictures_are_other_data(photos, tmp_path):
    run = fl.train(photos, "baseline", "smoke", progress=False)
    other = write_folder(
        tmp_path / "other/my photos", [p.name for p in photos.iterdir()], 10, first=10
    )
    for path in list(other.glob("*/*")):
        path.rename(path.with_stem(f"photo {int(path.stem.split()[1]) - 10}"))
    assert image_files(other) == image_files(photos)
    assert fl.evaluate(run, other) == fl.evaluate(run.encoder, other)
    renamed = shutil.copytree(photos, tmp_path / "renamed")
    results = [fl.evaluate("leaves/ce", folder) for folder in (photos, other, renamed)]
    table = fl.compare(dict(zip("abc", results, strict=True)))
    assert dict(zip(table["model"], table["group"], strict=True)) == {"a": 1, "c": 1, "b": 2}


def test_distinct_photos_that_look_alike_can_be_used(tmp_path):
    for label, name in enumerate("abc"):
        (tmp_path / name).mkdir()
        for index in range(8):  # one scene, and a speck that moves
            scene = picture(label, 0, (200, 200))
            scene.putpixel((20 * index, 100), (0, 0, 0))
            scene.save(tmp_path / name / f"{index}.png")
    with pytest.raises(fl.FscilError, match=r"copies of each other, such as a/0.png.*look_alikes"):
        fl.benchmark(tmp_path)
    shutil.copy(tmp_path / "a/0.png", tmp_path / "a/again.png")
    parts = fl.benchmark(tmp_path, look_alikes=True)
    assert (len(parts.base) + len(parts.pool), len(parts.test)) == (18, 6)
    run = fl.train(parts, "baseline", "smoke", progress=False)
    assert fl.evaluate(fl.Run(run.folder), tmp_path).last == run.result.last
