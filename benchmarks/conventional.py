"""The conventional ways, written as research code usually is. They are only here to be timed."""

import copy
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms as T

from fscil_lab.devices import cores, pick_device
from fscil_lab.encoders.resnets import CifarResNet

TO_TENSOR = [T.ToTensor(), T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]


def loader(data, batch: int, **options) -> DataLoader:
    return DataLoader(
        data, batch, num_workers=min(16, cores()), pin_memory=torch.cuda.is_available(), **options
    )


class Views(torch.utils.data.Dataset):
    """Per-image PIL transforms."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, steps: list, views: int) -> None:
        self.pixels, self.labels, self.views = pixels, labels, views
        self.transform = T.Compose([*steps, *TO_TENSOR])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int):
        image = Image.fromarray(self.pixels[index])
        return [self.transform(image) for _ in range(self.views)], self.labels[index]


def batches(benchmark, steps: list, views: int, batch: int) -> Iterator:
    data = Views(
        benchmark.images.pixels[benchmark.base], benchmark.labels[benchmark.base], steps, views
    )
    return itertools.chain.from_iterable(
        itertools.repeat(loader(data, batch, shuffle=True, drop_last=True))
    )


def trunk(name: str) -> tuple[nn.Module, int]:
    if name == "resnet20":
        return CifarResNet(3), 64
    network = torchvision.models.get_model(name)
    width, network.fc = network.fc.in_features, nn.Identity()
    return network, width


def sgd(*modules: nn.Module) -> torch.optim.SGD:
    parameters = [p for module in modules for p in module.parameters()]
    return torch.optim.SGD(parameters, 0.01, momentum=0.9, nesterov=True, weight_decay=5e-4)


def motic_step(benchmark, settings) -> Callable[[], float]:
    """Five encoder passes, dense batch × queue matrices, float32."""
    device, turns, size = pick_device(), settings.rotations, settings.image_size
    crop = T.RandomResizedCrop(
        size, (settings.crop_area, 1), (1 / settings.crop_ratio, settings.crop_ratio)
    )
    crop = T.RandomChoice([T.RandomCrop(size, 4), crop]) if size == 32 else crop
    policy = T.AutoAugment(T.AutoAugmentPolicy(settings.auto_augment), T.InterpolationMode.BILINEAR)
    data = batches(
        benchmark, [crop, T.RandomHorizontalFlip(), T.RandomApply([policy])], 3, settings.batch_size
    )
    encoder, width = trunk(settings.backbone)
    head = nn.Linear(width, turns * benchmark.protocol.base, bias=False).to(device)
    follower = copy.deepcopy(encoder.to(device)).requires_grad_(False)
    queue = F.normalize(torch.randn(settings.queue_size, width, device=device))
    queue_labels = torch.zeros(settings.queue_size, dtype=torch.long, device=device)
    optimizer, pointers = sgd(encoder, head), itertools.count(0, settings.batch_size * turns)

    def step() -> float:
        views, labels = next(data)
        views = [
            torch.stack(
                [view.to(device).rot90(k, (2, 3)) for k in range(0, 4, 4 // turns)], 1
            ).flatten(0, 1)
            for view in views
        ]
        labels = (labels[:, None] * turns + torch.arange(turns)).flatten().to(device)
        queries = [F.normalize(encoder(view)) for view in views[:2]]
        with torch.no_grad():
            for slow, quick in zip(follower.parameters(), encoder.parameters(), strict=True):
                slow.copy_(0.999 * slow + 0.001 * quick)
            keys = F.normalize(follower(views[2]))
        loss = 0
        for q in queries:
            logits = torch.cat([(q * keys).sum(1, keepdim=True), q @ queue.clone().T], 1)
            loss += 0.05 * F.cross_entropy(logits / settings.temperature, torch.zeros_like(labels))
        start = next(pointers) % len(queue)
        queue[start : start + len(keys)], queue_labels[start : start + len(keys)] = keys, labels
        for q in queries:
            different = (labels[:, None] != queue_labels).float()
            loss -= 1.25 * (q @ queue.clone().T * different).sum() / different.sum()
        logits = 32 * F.normalize(encoder(torch.cat(views))) @ F.normalize(head.weight).T
        loss += F.cross_entropy(logits, labels.repeat(3))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def ssfe_step(benchmark, settings) -> Callable[[], float]:
    device = pick_device()
    data = batches(
        benchmark,
        [T.RandomResizedCrop(settings.image_size), T.RandomHorizontalFlip()],
        1,
        settings.batch_size,
    )
    (student, width), (teacher, wide) = trunk(settings.backbone), trunk(settings.teacher)
    teacher = (
        nn.Sequential(teacher, nn.Linear(wide, width), nn.BatchNorm1d(width), nn.ReLU())
        .to(device)
        .eval()
    )
    head = nn.Linear(width, benchmark.protocol.base, bias=False).to(device)
    optimizer = sgd(student.to(device), head)

    def step() -> float:
        (images,), labels = next(data)
        images = images.to(device)
        with torch.no_grad():
            t = teacher(images)
        v = student(images)
        logits = 16 * F.normalize(0.8 * v + 0.2 * t) @ F.normalize(head.weight).T
        loss = (
            F.cross_entropy(logits, labels.to(device))
            + 0.9 * (torch.xlogy(t, t) - t * v).mean().abs()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def folder_epoch(root: Path) -> Callable[[], int]:
    steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), *TO_TENSOR]
    data = torchvision.datasets.ImageFolder(root, T.Compose(steps))
    return lambda: sum(len(images) for images, _ in loader(data, 32, shuffle=True))


@torch.no_grad()
def features(network: nn.Module, pixels: np.ndarray) -> torch.Tensor:
    data = loader(Views(pixels, np.zeros(len(pixels)), [], 1), 100)
    return torch.cat([network.eval()(images) for (images,), _ in data])


def timm_predictor(name: str, classes: int) -> Callable[[list[Path]], list[int]]:
    import timm

    from fscil_lab.encoders.backbones import pretrained_timm_model

    model = pretrained_timm_model(name).to(pick_device()).eval()
    model.set_input_size(img_size=(224, 224))
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224)}
    transform, means = (
        timm.data.create_transform(**config),
        torch.randn(classes, model.num_features),
    )

    @torch.inference_mode()
    def predict(paths: list[Path]) -> list[int]:
        labels = []
        for start in range(0, len(paths), 32):
            images = [
                transform(Image.open(path).convert("RGB")) for path in paths[start : start + 32]
            ]
            found = model(torch.stack(images).to(pick_device())).cpu()
            labels += (F.normalize(found) @ means.T).argmax(1).tolist()
        return labels

    return predict
