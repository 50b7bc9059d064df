import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fscil_lab as fl
from fscil_lab.datasets import leaves as generator
from fscil_lab.datasets.protocol import Protocol, standard_order


@pytest.mark.parametrize(
    ("count", "first"),
    [(500, [304, 340, 47, 67, 479]), (30, [17, 21, 10, 19, 14]), (29, [14, 21, 18, 20, 25])],
)
def test_standard_shot_positions(count, first):
    assert standard_order(np.arange(count))[:5].tolist() == first


def test_cifar_standard_lists_line_for_line(cifar, shared, tmp_path):
    cifar.export(tmp_path)
    for number in range(1, 10):
        name = f"session_{number}.txt"
        theirs = (shared / "data/index_list/cifar100" / name).read_text().split()
        assert (tmp_path / name).read_text().split() == theirs


def test_cifar_lists_are_recognised_as_published(cifar_dir, cifar, shared):
    listed = fl.benchmark("cifar100", data=cifar_dir, lists=shared / "data/index_list/cifar100")
    assert listed.published
    assert np.array_equal(listed.shots, cifar.shots)


def test_cifar_keeps_and_counts_its_ten_repeats(cifar):
    assert len(cifar.test) == 10_000
    assert "10 test images repeat" in cifar.summary()


def test_first_increment_of_cifar():
    table = fl.recording("cifar100/motic").benchmark().table()
    assert table.loc[1].tolist() == [5, 25, 65, 6500]
    assert table.loc[0].tolist() == [60, 30_000, 60, 6000]


@given(st.integers(3, 300))
def test_customary_protocol_uses_every_class(classes):
    protocol = Protocol.customary(classes)
    arrived = [c for t in range(protocol.sessions + 1) for c in protocol.arriving(t)]
    assert arrived == list(range(classes))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base": 38}, "3 short"),
        ({"base": 22, "ways": 5}, "the last is 2 short"),
        ({"sessions": 9}, "25 short"),
        ({"shots": 61}, "'cultivar 20' has 60 training images of 61 needed"),
        ({"ways": 0}, "ways must be"),
        ({"base": -1}, "base must be"),
    ],
)
def test_impossible_protocol_says_what_is_short(options, words):
    with pytest.raises(fl.FscilError, match=words):
        fl.benchmark("leaves", **options)


def test_unknown_data_set_lists_the_valid_ones():
    with pytest.raises(fl.FscilError, match=r"Did you mean cifar100.*plantvillage"):
        fl.benchmark("cifar10")


def test_name_that_is_also_a_folder(photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    photos.rename("leaves")
    with pytest.raises(fl.FscilError, match=r"\./leaves.*name:leaves"):
        fl.benchmark("leaves")
    assert len(fl.benchmark("./leaves").classes) == 6
    assert len(fl.benchmark("name:leaves").classes) == 40


def test_drawn_shots_are_seeded_training_images_of_their_class(leaves):
    drawn = leaves.draw_shots(3)
    assert np.array_equal(drawn, leaves.draw_shots(3))
    assert not np.array_equal(drawn, leaves.draw_shots(4))
    assert np.isin(drawn, leaves.pool).all()
    assert (leaves.labels[drawn] == np.arange(20, 40)[:, None]).all()
    assert np.array_equal(leaves.draw_shots(None, 8)[:, :5], leaves.shots)


def test_leaves_come_from_their_seed_with_masks(leaves):
    again = generator.generate.__wrapped__(0).images
    assert np.array_equal(again.pixels, leaves.images.pixels)
    assert not np.array_equal(generator.generate.__wrapped__(1).images.pixels, again.pixels)
    assert 0.01 < again.masks.mean((1, 2)).min() < again.masks.mean((1, 2)).max() < 0.6
    assert "synthetic" in repr(leaves)


def test_validation_uses_base_training_images_alone(leaves):
    validation = leaves.validation()
    assert np.isin(validation.used_rows(), leaves.base).all()
    assert not np.isin(validation.test, np.append(validation.base, validation.pool)).any()
    assert validation.labels[validation.base].max() < validation.labels[validation.shots].min()
    assert str(validation.protocol) == "15 + 1×5-way 5-shot"
