"""The six benchmarks, in their real layouts filled with generated images."""

import csv
import hashlib
import http.server
import io
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import picture
from PIL import Image

import fscil_lab as fl
from fscil_lab.datasets.benchmark import Benchmark, Catalog
from fscil_lab.datasets.download import fetch_archive
from fscil_lab.images.source import ArrayImages
from fscil_lab.methods import as_method
from fscil_lab.runs.stages import first_stage, untrained_network
from fscil_lab.training.loader import Loader
from fscil_lab.training.runtime import Runtime
from fscil_lab.training.step import Step

CROPS = {"Apple": 4, "Blueberry": 1, "Cherry_(including_sour)": 2, "Corn_(maize)": 4, "Grape": 4}
CROPS |= {"Orange": 1, "Peach": 2, "Pepper,_bell": 2, "Potato": 3, "Raspberry": 1, "Soybean": 1}
CROPS |= {"Squash": 1, "Strawberry": 2, "Tomato": 10}
PLANTS = [f"{crop}___{'Ba'[n % 2]}d {n}" for crop, count in CROPS.items() for n in range(count)]


def fill(root, names):
    """A different tiny picture under each name."""
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(index).integers(256, size=(12, 12, 3), dtype=np.uint8)
        Image.fromarray(noise).save(root / name, "BMP")


def counts(benchmark):
    return benchmark.table().to_numpy().tolist()


def expected(base, trained, ways, sessions, tests):
    later = [
        [ways, 5 * ways, base + t * ways, (base + t * ways) * tests] for t in range(1, sessions + 1)
    ]
    return [[base, base * trained, base, base * tests], *later]


def listed(path):
    return [line.rsplit("/", 1)[1] for line in path.read_text().splitlines()]


def file_names(benchmark, session):
    return [Path(benchmark.images.ids[row]).name for row in benchmark.train_rows(session)]


def test_miniimagenet_from_the_real_metadata(shared):
    mini = fl.benchmark("miniimagenet", data=shared / "data")
    assert mini.published
    assert "84×84" in mini.note
    assert counts(mini) == expected(60, 500, 5, 8, 100)
    for session in range(9):
        lines = listed(shared / f"data/index_list/mini_imagenet/session_{session + 1}.txt")
        assert file_names(mini, session) == lines
    with pytest.raises(fl.FscilError, match="59200 image"):  # only 800 of them are at hand
        fl.train(mini, "baseline", "paper")


def test_cub_from_the_real_metadata(shared):
    cub = fl.benchmark("cub200", data=shared / "data")
    assert cub.published
    assert counts(cub)[0] == [100, 3000, 100, 2864]
    assert counts(cub)[10] == [10, 50, 200, 5794]
    for session in range(1, 11):
        lines = listed(shared / f"data/index_list/cub200/session_{session + 1}.txt")
        assert file_names(cub, session) == lines
    assert fl.benchmark(
        "cub200", data=shared / "data", lists=shared / "data/index_list/cub200"
    ).published


def write_mini(root, layout, separator=","):
    sides = {"train": range(6), "test": range(6, 8)}
    (root / "split").mkdir(parents=True)
    for side, numbers in sides.items():
        rows = [f"n{c:03}{i}.jpg{separator}n{c:03}" for c in range(100) for i in numbers]
        text = "\r\n".join([f"filename{separator}label", *rows[::-1]])
        (root / f"split/{side}.csv").write_bytes(text.encode("utf-8-sig"))
    fill(root, [layout(c, i) for c in range(100) for i in range(8)])


@pytest.mark.parametrize(
    ("layout", "separator"),
    [
        (lambda c, i: f"images/n{c:03}{i}.jpg", ","),
        (lambda c, i: f"{'train' if i else 'val'}/n{c:03}/n{c:03}{i}.JPG", ";"),
    ],
)
def test_miniimagenet_is_split_by_its_tables_in_any_layout(tmp_path, layout, separator):
    write_mini(tmp_path / "mini-ImageNet", layout, separator)
    mini = fl.benchmark("miniimagenet", data=tmp_path)
    assert counts(mini) == expected(60, 6, 5, 8, 2)
    assert {Path(mini.images.ids[row]).stem[-1] for row in mini.test} == {"6", "7"}
    assert (mini.repeats(), mini.published) == (0, False)


def test_few_shot_tables_are_told_from_fscil_ones(tmp_path):
    (tmp_path / "train.csv").write_text("filename,label\na.jpg,n1\n")
    (tmp_path / "test.csv").write_text("filename,label\nb.jpg,n2\n")
    with pytest.raises(fl.FscilError, match="split the classes"):
        fl.benchmark("miniimagenet", data=tmp_path)


def test_cub_doubled_with_twins_and_then_cut_short(tmp_path):
    root = tmp_path / "CUB_200_2011/CUB_200_2011"
    names = [f"{c:03}.Bird/Bird_{c}_{i}.jpg" for c in range(1, 201) for i in range(7)]
    fill(root / "images", [name.lower() for name in names] + ["001.bird/bird_1_0_rgb.jpg"])
    tables = {
        "images.txt": names,
        "image_class_labels.txt": [int(name[:3]) for name in names],
        "train_test_split.txt": [int(index % 7 < 5) for index in range(len(names))],
        "classes.txt": [f"{c:03}.Bird" for c in range(1, 201)],
    }
    for table, values in tables.items():
        (root / table).write_text("".join(f"{i} {v}\n" for i, v in enumerate(values, 1)))
    cub = fl.benchmark("cub200", data=tmp_path)
    assert (counts(cub), cub.repeats()) == (expected(100, 5, 10, 10, 2), 0)
    (root / "images.txt").write_text(f"1 {names[0]}\n")
    with pytest.raises(fl.FscilError, match=r"images\.txt has 1 lines"):
        fl.benchmark("cub200", data=tmp_path)


def test_plantvillage_in_its_makers_layout(tmp_path):
    root = tmp_path / "PlantVillage-Dataset/raw"
    fill(root / "color", [f"{plant}/{i}___x {i}.JPG" for plant in PLANTS for i in range(103)])
    fill(root, ["grayscale/Apple___healthy/1.JPG", "color/Background_without_leaves/1.jpg"])
    default = fl.benchmark("plantvillage", data=tmp_path)
    assert counts(default) == expected(23, 100, 5, 3, 3)
    assert default.classes[:3] == ("Orange___Bd 0", "Apple___ad 1", "Apple___ad 3")
    assert not default.published
    assert counts(fl.benchmark("plantvillage", data=tmp_path, base=20)) == expected(
        20, 100, 3, 6, 3
    )
    fill(root, ["color/Apple___ad 1/1_flipLR.JPG"])
    with pytest.raises(fl.FscilError, match="flipped twins"):
        fl.benchmark("plantvillage", data=tmp_path)


def test_plantvillage_with_ssfe_nets_lists(shared, tmp_path):
    lists = shared / "data/index_list/PlantVillage_ssfe"
    sessions = [listed(lists / f"session_{number}.txt") for number in range(1, 5)]
    labels = [i // 100 for i in range(2300)] + [23 + i // 5 for i in range(75)]
    files = [name.replace(".JPG", ".jpg") for names in sessions for name in names]
    tested = [f"{plant}/test.jpg" for plant in PLANTS]
    fill(
        tmp_path / "color",
        [f"{PLANTS[c]}/{n}" for c, n in zip(labels, files, strict=True)] + tested,
    )
    plants = fl.benchmark("plantvillage", data=tmp_path, lists=lists)
    assert counts(plants) == expected(23, 100, 5, 3, 1)
    assert plants.classes == tuple(PLANTS)
    assert "SSFE-Net's published training lists" in plants.note


def test_weighted_score_counts_each_class_as_the_papers_test_set_does(shared):
    folder = shared / "data/ssfe_protocol"
    plants = fl.benchmark("plantvillage", data=folder, lists=folder / "lists").subset(3, 4)
    with (folder / "class_sizes.csv").open() as file:
        sizes = {row[0]: int(row[-1]) for row in list(csv.reader(file))[1:]}
    weights = [sizes[name] - (100 if c < 23 else 5) for c, name in enumerate(plants.classes)]
    result = fl.evaluate("leaves/motic", plants)
    confusion = result.confusion()
    right = [100 * confusion[c, c] / confusion[c].sum() for c in range(38)]
    assert result.sessions[-1].weighted == pytest.approx(np.average(right, weights=weights))
    assert result.sessions[-1].weighted != pytest.approx(result.last)


def test_plantvillage_flat_with_dycrs_semicolons(shared, tmp_path):
    root, lists = tmp_path / "PlantVillage", shared / "data/index_list/PlantVillage_dycr"
    (root / "split").mkdir(parents=True)
    (root / "images").mkdir()
    shutil.copy(lists / "train.csv", root / "split")
    classes = dict.fromkeys(
        line.split(";")[1] for line in (lists / "train.csv").read_text().splitlines()[1:]
    )
    rows = [f"test {index}.JPG;{name}" for index, name in enumerate(classes)]
    (root / "split/test.csv").write_text("\n".join(["filename;label", *rows]))
    plants = fl.benchmark("plantvillage", data=tmp_path, lists=lists)
    assert counts(plants) == expected(23, 100, 5, 3, 1)
    assert plants.classes[0] == "Pepper,_bell___healthy"
    assert "DyCR" in plants.note


def test_part_of_plantvillage_is_not_passed_off_as_it(shared):
    with pytest.raises(fl.FscilError, match="34 of PlantVillage's 38"):
        fl.benchmark("plantvillage", data=shared / "data")


def test_cotton_flat_holds_out_each_image_in_turn(tmp_path):
    names = [
        f"{c}_{n}_{'train' if n % 2 else 'test'}.png" for c in range(1, 81) for n in range(1, 7)
    ]
    fill(tmp_path / "cotton_square_new", names)
    cotton = fl.benchmark("cotton", data=tmp_path)
    assert counts(cotton) == expected(40, 5, 5, 8, 1)
    assert counts(fl.benchmark("cotton", data=tmp_path, base=60)) == expected(60, 5, 5, 4, 1)
    assert (cotton.classes[9], cotton.published) == ("10", False)
    folds = [fl.benchmark("cotton", data=tmp_path, split_seed=seed).test for seed in range(6)]
    assert sorted(np.concatenate(folds)) == list(range(480))


def test_soy_with_annotation_files(tmp_path):
    root = tmp_path / "soybean200"
    fill(root / "images", [f"leaf {c} {n}.png" for c in range(1, 201) for n in range(6)])
    (root / "anno").mkdir()
    for side, numbers in (("train", range(3)), ("val", range(3, 6)), ("test", range(3, 6))):
        lines = [f"leaf {c} {n}.png {c}\n" for c in range(1, 201) for n in numbers]
        (root / f"anno/{side}.txt").write_text("".join(lines))
    assert counts(fl.benchmark("soy", data=tmp_path)) == expected(100, 5, 10, 10, 1)
    with pytest.raises(fl.FscilError, match="80 classes"):
        fl.benchmark("cotton", data=root)


@pytest.mark.parametrize("name", ["miniimagenet", "plantvillage", "cotton", "soy"])
def test_absent_data_says_what_to_fetch(tmp_path, name):
    with pytest.raises(fl.FscilError, match="https://"):
        fl.benchmark(name, data=tmp_path)


PAPERS = [("motic", name) for name in ("cifar100", "miniimagenet", "cub200")]
PAPERS += [("ssfe", name) for name in ("miniimagenet", "cub200", "plantvillage", "cotton")]


@pytest.mark.parametrize(("name", "dataset"), PAPERS)
def test_paper_preset_takes_a_step(name, dataset):
    """At the paper's image size and networks, with five images a class and small batches."""
    small = {"batch_size": 2, "pretrained": False} | ({"teacher_ways": 1} if name == "ssfe" else {})
    method = as_method(name).replace(**small).resolve("paper", dataset)
    pixels = np.stack([picture(row // 6, row, (64, 64)) for row in range(18)])
    rows = np.arange(18)
    images = ArrayImages(pixels, list(map(str, rows)))
    catalog = Catalog(dataset, dataset, "abc", images, rows // 6, rows[rows % 6 < 5], rows[5::6])
    benchmark = Benchmark.of(catalog, fl.Protocol(2, 1, 5, 1))

    runtime, first = Runtime.pick("cpu"), first_stage(method, 0)
    for stage in [first and first.method, method]:
        if stage:
            network = untrained_network(stage, 2).train()
            loader = Loader(
                stage, images, benchmark.base, benchmark.labels[benchmark.base], 0, runtime.device
            )
            step, before = (
                Step(stage, network, runtime, 1),
                network.encoder.network.conv1.weight.clone(),
            )
            step.optimizers.set_lr(1.0)
            views, labels = next(loader.epoch(0))
            assert views.shape[-1] == {
                "cifar100": 32,
                "miniimagenet": 84,
                "cotton": 448,
                "soy": 448,
            }.get(dataset, 224)
            assert step(views, labels).isfinite().all()
            assert not torch.equal(before, network.encoder.network.conv1.weight)


@pytest.fixture
def server():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("birds/empty"))
    whole = archive.getvalue()
    bodies = {"/good.tgz": whole, "/page.tgz": b"<html>Sign in</html>", "/half.tgz": whole[:40]}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in bodies else 404)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(bodies.get(self.path, b""))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", hashlib.md5(whole).hexdigest()
        running.shutdown()


def test_download_unpacks(server, tmp_path):
    fetch_archive(f"{server[0]}/good.tgz", server[1], "birds", tmp_path)
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["birds", "empty"]


@pytest.mark.parametrize("name", ["absent.tgz", "page.tgz", "half.tgz"])
def test_failed_download_leaves_nothing_and_says_where_a_copy_goes(server, tmp_path, name):
    with pytest.raises(fl.FscilError) as caught:
        fetch_archive(f"{server[0]}/{name}", server[1], "birds", tmp_path)
    assert str(tmp_path / name) in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_tampered_cifar_pickle_is_never_opened(tmp_path):
    (tmp_path / "cifar-100-python").mkdir()
    for name in ("train", "test", "meta"):
        (tmp_path / "cifar-100-python" / name).write_bytes(b"not the published file")
    with pytest.raises(fl.FscilError, match="MD5"):
        fl.benchmark("cifar100", data=tmp_path)
