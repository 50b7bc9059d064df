"""The batched augmentation against torchvision's, one image at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import ks_2samp
from torchvision import transforms
from torchvision.transforms import autoaugment
from torchvision.transforms import functional as TF

from fscil_lab.images import augment, crops
from fscil_lab.images.transform import TestTransform

BILINEAR = transforms.InterpolationMode.BILINEAR
SPACE = transforms.AutoAugment()._augmentation_space(10, (48, 48))


@pytest.fixture
def images(leaves):
    return torch.from_numpy(leaves.images.pixels[::300].copy()).permute(0, 3, 1, 2)


def apart(one, other):
    return (one.int() - other.int()).abs().max().item()


@pytest.mark.parametrize("name", SPACE)
def test_each_operation_at_every_magnitude(images, name):
    levels, signed = SPACE[name]
    for level in range(10) if levels.dim() else [None]:
        for sign in (1, -1):
            value = 0.0 if level is None else float(levels[level]) * (sign if signed else 1)
            menu = [(name, augment.magnitude(name, level, sign))]
            ours = augment.apply_drawn(images.clone(), menu, np.zeros(len(images), int))
            theirs = [autoaugment._apply_op(x, name, value, BILINEAR, None) for x in images]
            assert apart(ours, torch.stack(theirs)) <= 1, (level, sign)


def test_each_image_gets_its_own_draw(images):
    drawn = np.arange(len(images)) % 3 - 1
    out = augment.apply_drawn(images.clone(), [("Invert", 0), ("Posterize", 1)], drawn)
    for image, result, entry in zip(images, out, drawn, strict=True):
        assert torch.equal(result, [255 - image, image & 128, image][entry])


@pytest.mark.parametrize("policy", ["cifar10", "imagenet"])
def test_auto_augment_has_torchvisions_distribution(images, policy):
    copies = images[:1].repeat(1500, 1, 1, 1)
    ours = augment.auto_augment(copies.clone(), policy, 0.5, np.random.default_rng(0))
    torch.manual_seed(0)
    single = transforms.AutoAugment(transforms.AutoAugmentPolicy(policy), BILINEAR)
    theirs = torch.stack([transforms.RandomApply([single], 0.5)(x) for x in copies])
    change = [(x.float() - copies).mean((1, 2, 3)).round() for x in (ours, theirs)]
    assert ks_2samp(*change).pvalue > 0.01
    assert len(ours.unique(dim=0)) > 30


def test_colour_jitter_has_torchvisions_distribution(images):
    copies = images[:1].repeat(800, 1, 1, 1)
    ours = augment.jitter_or_grey(copies.clone(), np.random.default_rng(0))
    torch.manual_seed(0)
    either = [transforms.ColorJitter(0.4, 0.4, 0.4, 0.1), transforms.Grayscale(3)]
    theirs = torch.stack([transforms.RandomChoice(either, [0.8, 0.2])(x) for x in copies])
    for measure in (lambda x: x.mean((1, 2, 3)), lambda x: x.std(1).mean((1, 2))):
        assert ks_2samp(*(measure(x.float()).round() for x in (ours, theirs))).pvalue > 0.01


def test_blur_is_torchvisions(images):
    options = [TF.gaussian_blur(images, 5, float(s)) for s in np.linspace(0.1, 2, augment.LEVELS)]
    ours = augment.blur(images.clone(), 2.0, np.random.default_rng(0))
    assert all(min(apart(x, option[i]) for option in options) <= 1 for i, x in enumerate(ours))
    assert apart(ours, images) > 10


@given(st.integers(0, 1000), st.sampled_from([32, 48, 128]), st.sampled_from([16, 32, 84]))
def test_resized_crop_and_flip(seed, side, size):
    generator = np.random.default_rng(seed)
    images = torch.from_numpy(generator.integers(0, 256, (4, 3, side, side), np.uint8))
    boxes = crops.resized_boxes(np.ones(4), side, (0.08, 1), 4 / 3, generator)
    flips = generator.random(4) < 0.5
    for image, ours, box, flip in zip(
        images, crops.crop(images, boxes, flips, size), boxes, flips, strict=True
    ):
        theirs = TF.resized_crop(image, *box.tolist(), [size, size])
        assert apart(ours, TF.hflip(theirs) if flip else theirs) <= 1


def test_pad_and_crop_is_exact(images):
    images = images[..., :32, :32]
    boxes = crops.shifted_boxes(len(images), 32, np.random.default_rng(0))
    out = crops.crop(images, boxes, np.zeros(len(images), bool), 32)
    for image, ours, (top, left, _, _) in zip(images, out, boxes, strict=True):
        assert torch.equal(ours, TF.crop(TF.pad(image, 4), top + 4, left + 4, 32, 32))
    many = crops.shifted_boxes(500, 32, np.random.default_rng(0))
    assert set(many[:, :2].ravel()) == set(range(-4, 5))


@pytest.mark.parametrize(("width", "height"), [(400, 400), (600, 400), (100, 800)])
def test_crop_boxes_follow_the_true_shape_of_a_squashed_photo(width, height):
    aspects = np.full(2000, width / height)
    ours = crops.resized_boxes(aspects, 1000, (0.08, 1), 4 / 3, np.random.default_rng(0)) / 1000
    torch.manual_seed(0)
    photo, draw = torch.empty(1, height, width), transforms.RandomResizedCrop.get_params
    theirs = np.array([draw(photo, (0.08, 1), (3 / 4, 4 / 3)) for _ in aspects])
    theirs = theirs / [height, width, height, width]
    assert np.allclose(ours.mean(0), theirs.mean(0), atol=0.02)
    assert np.allclose(ours.std(0), theirs.std(0), atol=0.02)


@given(st.integers(60, 300), st.integers(60, 300), st.booleans())
def test_test_transform_is_resize_then_centre_crop(width, height, squash):
    noise = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    photo = Image.fromarray(noise)
    theirs = TF.center_crop(TF.resize(photo, [96, 96] if squash else 96), 84)
    ours = TestTransform(84, 96, squash).picture(photo)
    assert apart(TF.pil_to_tensor(ours), TF.pil_to_tensor(theirs)) <= 2
