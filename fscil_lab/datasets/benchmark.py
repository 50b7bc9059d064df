"""A benchmark: images, and the one split that says what every session trains and tests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fscil_lab.datasets.layout import describe_left_out
from fscil_lab.datasets.protocol import Protocol, by_class, standard_order
from fscil_lab.errors import FscilError, check_choice, listing
from fscil_lab.images.copies import copies
from fscil_lab.images.source import Images
from fscil_lab.images.walk import readable_name

if TYPE_CHECKING:
    import pandas as pd

    from fscil_lab.paths import PathLike

BROKEN = "as broken"


@dataclass(frozen=True, eq=False)
class Catalog:
    """A data set as its loader finds it, before any protocol is laid over it."""

    name: str
    title: str
    classes: Sequence[str]
    images: Images
    labels: np.ndarray
    """(N,) the class of each row of `images`."""
    train: np.ndarray
    """Rows that may be learnt from, in the data set's original order."""
    test: np.ndarray
    protocols: Sequence[Protocol] = ()
    """Those that papers use, the default first."""
    published: bool = False
    """Whether `train` and `test`, with the standard shot rule, are the ones that papers use."""
    note: str = ""
    groups: np.ndarray | None = None
    """(N,) where we made the split: rows with equal values must not be split apart."""
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The photos that take no part, by the reason."""

    def in_order(self, order: Sequence[int] | np.ndarray, note: str) -> "Catalog":
        """With its classes renumbered: `order` lists their old labels."""
        unused = np.arange(len(order), self.labels.max() + 1)
        return replace(
            self,
            classes=[self.classes[label] for label in order],
            labels=np.append(np.argsort(order), unused)[self.labels],
            published=False,
            note="; ".join(filter(None, [self.note, note])),
        )

    def without_broken(self) -> "Catalog":
        broken = self.images.broken(np.concatenate([self.train, self.test]))
        if not broken:
            return self
        train, test = (rows[~np.isin(rows, list(broken))] for rows in (self.train, self.test))
        note = "; ".join(filter(None, [self.note, f"{len(broken)} broken images left out"]))
        left_out = {**self.left_out, BROKEN: list(broken.values())}
        return replace(self, train=train, test=test, published=False, note=note, left_out=left_out)


@dataclass(frozen=True, eq=False, repr=False)
class Benchmark:
    """A data set under an FSCIL protocol: which images each session trains and tests on.

    `fscil_lab.benchmark` makes one. An image is named by its row, a position in `images.ids`, and
    classes are labelled from 0 in their order of arrival.

    Attributes:
        classes: the class names.
        protocol: how many classes arrive when.
        labels: (N,), the class of each row.
        base, shots, test: the rows of session 0, of the later sessions, and of the test set.

    Example:
        >>> import fscil_lab as fl
        >>> leaves = fl.benchmark("leaves")
        >>> leaves.shots.shape, len(leaves.test_rows(session=1))
        ((20, 5), 750)
    """

    name: str
    title: str
    classes: tuple[str, ...]
    protocol: Protocol
    images: Images
    labels: np.ndarray
    """(N,) the class of each row of `images`."""
    base: np.ndarray
    """Rows that session 0 trains on."""
    pool: np.ndarray
    """Training rows of the new classes, from which shots are drawn."""
    shots: np.ndarray
    """(new classes, K) rows that the later sessions learn from."""
    test: np.ndarray
    """Test rows, sorted by class: each session tests on a prefix of them."""
    published: bool
    note: str = ""
    groups: np.ndarray | None = None
    source: dict[str, Any] = field(default_factory=dict)
    """The arguments of `fscil_lab.benchmark` that find these images again."""
    source_rows: tuple[np.ndarray, ...] = ()
    """The data set's own training and test rows, in its own order."""
    is_validation: bool = False
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, catalog: Catalog, protocol: Protocol) -> "Benchmark":
        """Lay a protocol over a data set, with the standard shots."""
        train = by_class(catalog.train, catalog.labels, protocol.classes)
        test = by_class(catalog.test, catalog.labels, protocol.classes)
        short = []
        for label, name in enumerate(catalog.classes[: protocol.classes]):
            needed = 1 if label < protocol.base else protocol.shots
            if len(train[label]) < needed:
                short.append(f"{name!r} has {len(train[label])} training images of {needed} needed")
            elif not len(test[label]):
                short.append(f"{name!r} has no test image")
        if short:
            raise FscilError(f"Too few images for {protocol}: {listing(short, 10)}.")
        train = [standard_order(rows) for rows in train]
        return cls(
            name=catalog.name,
            title=catalog.title,
            classes=tuple(catalog.classes[: protocol.classes]),
            protocol=protocol,
            images=catalog.images,
            labels=catalog.labels,
            base=np.concatenate(train[: protocol.base]),
            pool=np.concatenate(train[protocol.base :]),
            shots=np.stack([rows[: protocol.shots] for rows in train[protocol.base :]]),
            test=np.concatenate(test),
            published=catalog.published and protocol in catalog.protocols,
            note=catalog.note,
            groups=catalog.groups,
            source_rows=(catalog.train, catalog.test),
            left_out={
                **catalog.left_out,
                "as classes beyond the last session": catalog.classes[protocol.classes :],
            },
        )

    def label(self, name: str) -> int:
        """The label of a class's name."""
        check_choice("class", readable_name(name), self.classes)
        return self.classes.index(readable_name(name))

    def image_names(self, part: str) -> list[str]:
        """The data set's `train` or `test` images in its own order, as a feature file has them."""
        check_choice("part", part, ("train", "test"))
        return [self.images.ids[row] for row in self.source_rows[part == "test"]]

    def train_rows(self, session: int) -> np.ndarray:
        """The images that a session learns from."""
        new = self.protocol.arriving(session)
        if session == 0:
            return self.base
        return self.shots[new.start - self.protocol.base : new.stop - self.protocol.base].ravel()

    def test_rows(self, session: int) -> np.ndarray:
        """The test images of every class seen so far."""
        seen = self.protocol.arriving(session).stop
        return self.test[: np.searchsorted(self.labels[self.test], seen)]

    def used_rows(self) -> np.ndarray:
        """Every image that training, a redraw of the shots or a test may use."""
        return np.concatenate([self.base, self.pool, self.test])

    @cached_property
    def _pools(self) -> list[np.ndarray]:
        return by_class(self.pool, self.labels, self.protocol.classes)[self.protocol.base :]

    def draw_shots(self, seed: int | None, shots: int | None = None) -> np.ndarray:
        """(new classes, K) rows drawn at random; seed None takes the benchmark's own first.

        With one seed, more shots extend fewer.
        """
        shots = self.protocol.shots if shots is None else shots
        if (seed or 0) < 0 or not 1 <= shots <= self.most_shots:
            raise FscilError(
                f"A draw needs a seed from 0 up and 1 to {self.most_shots} shots, not seed "
                f"{seed} and {shots} shots."
            )
        if seed is None:
            pairs = zip(self.shots, self._pools, strict=True)
            return np.stack(
                [np.append(own, rows[~np.isin(rows, own)])[:shots] for own, rows in pairs]
            )
        generator = np.random.default_rng(seed)
        return np.stack([generator.permutation(rows)[:shots] for rows in self._pools])

    @property
    def most_shots(self) -> int:
        """The training images of the new class that has the fewest."""
        return min(map(len, self._pools))

    def with_shots(self, shots: int | None = None, seed: int | None = None) -> "Benchmark":
        """The same benchmark with another number of shots, or with shots drawn from a seed."""
        if seed is None and shots in (None, self.protocol.shots):
            return self
        rows = self.draw_shots(seed, shots)
        note = (
            "" if seed is None else f"shots drawn with seed {seed} from {self.most_shots} a class"
        )
        # The shots lead the pool, so that exported lists bring back the same redraws.
        pool = [
            np.append(own, all_[~np.isin(all_, own)])
            for own, all_ in zip(rows, self._pools, strict=True)
        ]
        protocol = replace(self.protocol, shots=rows.shape[1])
        return self.noting(note, shots=rows, pool=np.concatenate(pool), protocol=protocol)

    def with_protocol(self, protocol: Protocol) -> "Benchmark":
        """Fewer base classes, or other sessions. A class's first images become its shots."""
        if protocol.base > self.protocol.base:
            raise FscilError(f"Only {self.protocol.base} classes have the images of a base class.")
        others = self.pool[~np.isin(self.pool, self.shots)]
        train = by_class(
            np.concatenate([self.base, self.shots.ravel(), others]), self.labels, protocol.classes
        )
        new = train[protocol.base :]
        if min(map(len, new)) < protocol.shots:
            raise FscilError(
                f"Too few images for {protocol}: a new class has {min(map(len, new))}."
            )
        return self.noting(
            f"rearranged from {self.protocol}",
            classes=self.classes[: protocol.classes],
            protocol=protocol,
            base=self.base[self.labels[self.base] < protocol.base],
            pool=np.concatenate(new),
            shots=np.stack([rows[: protocol.shots] for rows in new]),
            test=self.test[self.labels[self.test] < protocol.classes],
        )

    def reordered(self, seed: int) -> "Benchmark":
        """The classes in a random order. New ones that were chosen by name stay the new ones."""
        if seed < 0:
            raise FscilError(f"order must be a seed from 0 up, not {seed}.")
        order = np.random.default_rng(seed).permutation(len(self.classes))
        if self.source.get("new"):
            order = order[np.argsort(order >= self.protocol.base, kind="stable")]
        elif (
            len(self.pool)
            == self.shots.size
            < len(self.base) / self.protocol.base * len(self.shots)
        ):
            raise FscilError("The new classes have only their shots, so none can be a base class.")
        train = np.sort(np.concatenate([self.base, self.pool]))
        parts = self.name, self.title, self.classes, self.images, self.labels, train, self.test
        catalog = Catalog(*parts, note=self.note, groups=self.groups)
        made = Benchmark.of(catalog.in_order(order, f"class order {seed}"), self.protocol)
        kept = ("source", "source_rows", "is_validation", "left_out")
        return replace(made, **{name: getattr(self, name) for name in kept})

    def subset(self, train: int = 0, test: int = 0) -> "Benchmark":
        """At most `train` images of each base class and `test` test images a class; 0 keeps all."""
        kept, notes = {}, []
        for part, most, words in (("base", train, "training"), ("test", test, "test")):
            classes = by_class(getattr(self, part), self.labels, self.protocol.classes)
            if 0 < most < max(map(len, classes)):
                kept[part] = np.concatenate([rows[:most] for rows in classes])
                notes.append(f"{most} {words} images a class")
        return self.noting(f"subset of {' and '.join(notes)}", **kept) if kept else self

    def validation(self) -> "Benchmark":
        """A benchmark made of base training images alone, for choosing settings."""
        from fscil_lab.datasets.validation import validation_benchmark

        return validation_benchmark(self)

    def noting(self, note: str, **changes: Any) -> "Benchmark":
        """A changed copy, which is therefore no longer the published split."""
        notes = "; ".join(filter(None, [self.note, note]))
        return replace(self, published=False, note=notes, **changes)

    def repeats(self) -> int:
        """How many test images have the very pixels of a training image."""
        trained = self.images.digests(np.concatenate([self.base, self.pool]))
        return int(np.isin(self.images.digests(self.test), trained).sum())

    def copied_pairs(self) -> np.ndarray:
        """(pairs, 2) rows of a test image and of a training image that it is a copy of."""
        train = np.concatenate([self.base, self.pool])
        tested, trained = copies(*map(self.images.signatures, (self.test, train))).T
        return np.stack([self.test[tested], train[trained]], 1)

    def describe_classes(self, most: int = 100) -> str:
        """The base and the new classes by name, and the photos that were left out."""
        base, new = self.classes[: self.protocol.base], self.classes[self.protocol.base :]
        lines = [f"{len(base)} base classes: {listing(base, most)}."]
        lines += [f"{len(new)} new classes: {listing(new, most)}."]
        return "\n".join(lines + describe_left_out(self.left_out, most))

    def table(self) -> "pd.DataFrame":
        """What each session trains and tests on."""
        import pandas as pd

        rows = [
            {
                "new classes": len(self.protocol.arriving(session)),
                "training images": len(self.train_rows(session)),
                "candidate classes": self.protocol.seen(session),
                "test images": len(self.test_rows(session)),
            }
            for session in range(self.protocol.sessions + 1)
        ]
        return pd.DataFrame(rows).rename_axis("session")

    def summary(self) -> str:
        """The classes, the sessions, and the pictures that are there twice. Reads every image."""
        ids, pairs = self.images.ids, dict(self.copied_pairs().tolist())
        repeats = f"{self.repeats()} test images repeat a training image."
        if pairs:
            named = listing([f"{ids[test]} = {ids[train]}" for test, train in pairs.items()], 100)
            repeats += f" With near copies, {len(pairs)} do: {named}."
        return "\n".join(
            [repr(self), self.describe_classes(1000), self.table().to_string(), repeats]
        )

    def export(self, folder: "PathLike") -> None:
        """Write the split as the field's `session_N.txt` lists."""
        from fscil_lab.datasets.lists import export_lists

        export_lists(self, folder)

    @property
    def standing(self) -> str:
        """Whether scores on this split may stand beside published ones, and why not."""
        standing = "the published split" if self.published else "not a published split"
        return f"{standing} ({self.note})" if self.note else standing

    def __repr__(self) -> str:
        return f"{self.title}, {self.protocol}: {self.standing}"
