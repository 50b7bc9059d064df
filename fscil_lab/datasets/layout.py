"""What a folder of photos means: its classes, its own train / test split, and what is left out.

`learn`, `split`, `train` and `evaluate` all read a folder through `read_layout`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from fscil_lab.datasets.label_tables import LabelTable, grouping, meant_for_labels, several_classes
from fscil_lab.errors import FscilError, listing
from fscil_lab.images import walk
from fscil_lab.images.walk import folded, natural_key, readable_name

TRAIN, TEST, VALIDATION, UNLABELLED = "train", "test", "validation", "unlabelled"
PART_WORDS = {
    TRAIN: r"train(ing|val)?",
    TEST: r"test(ing)?",
    VALIDATION: r"val(id(ation)?)?|dev|eval(uation)?",
    UNLABELLED: r"pred(ict(ions?)?)?|unlabell?ed|unsorted",
}
PHOTOS = r"(images?|imgs?|photos?|pictures?|jpe?gs?)"
TOP, DEEPEST = "top", "deepest"
MOST_TABLES = 20  # beyond that they are an image's own annotations, one each

Folders = tuple[str, ...]


@dataclass
class Layout:
    root: Path
    classes: dict[str, list[str]] = field(default_factory=dict)
    """Each class's files, relative to `root`."""
    tested: set[str] | None = None
    """Those of them that the folder itself sets aside for testing."""
    loose: list[str] = field(default_factory=list)
    """Photos in no class folder."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """The photos that take no part, by the reason."""
    note: str = ""


def describe_left_out(left_out: Mapping[str, Sequence[str]], most: int = 5) -> list[str]:
    return [
        f"Left out, {reason}: {listing(files, most)}."
        for reason, files in left_out.items()
        if files
    ]


def part_named(name: str) -> str | None:
    """The part of a data set that `seg_train`, `TestSet` or `val2017` stands for."""
    words = folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    for part, word in PART_WORDS.items():
        if re.search(rf"(?<![a-z])({word})(set|data|{PHOTOS})?(?![a-z])", words):
            return part
    return None


def _without_parts(folders: dict[Folders, int]) -> dict[Folders, tuple[str, Folders]]:
    """For each folder of photos, its part of the data set and the folders that are left.

    Siblings are parts if one is for training and either all are named as parts, or that one holds
    folders. So classes that are called train, bus and test stay classes.
    """
    inside: dict[Folders, dict[str, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for path, photos in folders.items():
        for depth, name in enumerate(path):
            inside[path[:depth]][name][depth < len(path) - 1] += photos  # right in it; further down

    def are_parts(siblings: dict[str, list[int]]) -> bool:
        training = [counts for name, counts in siblings.items() if part_named(name) == TRAIN]
        all_named = all(map(part_named, siblings)) and len({*map(part_named, siblings)}) > 1
        plainly = any(part_named(n) == TRAIN and deep > own for n, (own, deep) in siblings.items())
        nested = sum(not part_named(n) and deep > own for n, (own, deep) in siblings.items())
        return bool(training) and (all_named or (plainly and nested < 2))

    levels = {parent for parent, siblings in inside.items() if are_parts(siblings)}
    found: dict[Folders, tuple[str, Folders]] = {}
    for path in folders:
        at = next((depth for depth in range(len(path)) if path[:depth] in levels), None)
        if at is None:
            found[path] = "", path
        else:
            found[path] = part_named(path[at]) or "other", path[:at] + path[at + 1 :]
    return found


def _class_paths(found: dict[Folders, tuple[str, Folders]]) -> dict[Folders, Folders]:
    """Without wrappers: an `images` at the end, and what all of a part's folders begin with."""

    def wraps(name: str) -> bool:
        return bool(re.fullmatch(PHOTOS, folded(name)))

    by_part: dict[str, dict[Folders, Folders]] = defaultdict(dict)
    for path, (part, rest) in found.items():
        by_part[part][path] = rest[:-1] if len(rest) > 1 and wraps(rest[-1]) else rest
    paths: dict[Folders, Folders] = {}
    for part, rests in by_part.items():
        shared = walk.wrapping_folders(["/".join([*rest, ""]) for rest in rests.values()])
        rests = {path: rest[shared.count("/") :] for path, rest in rests.items()}
        names = {rest[0] for rest in rests.values() if rest}
        # A part's one folder is no class if it is called `images`, or after the part again.
        no_class = any(wraps(name) or part_named(name) == part for name in names)
        if part and len(names) == 1 and no_class:
            rests = dict.fromkeys(rests, ())
        paths |= rests
    return paths


def _depth(root: Path, photos: dict[Folders, int], choice: str | None) -> tuple[str, str]:
    """Whether the top folders or the deepest are the classes, and what to say of it."""
    by_top: dict[str, dict[Folders, int]] = defaultdict(dict)
    for path, count in photos.items():
        by_top[path[0]][path] = count
    merged = [top for top, paths in by_top.items() if len(paths) > 1]
    if choice or not merged:
        return choice or TOP, ""
    if all(2 * by_top[top].get((top,), 0) > sum(by_top[top].values()) for top in merged):
        return TOP, f"the subfolders of {listing(merged, 3)} count with their class"
    deepest = sorted(map("/".join, photos), key=natural_key)
    raise FscilError(
        f"{root} has nested folders, so its classes are either the {len(by_top)} at the top "
        f"({listing(list(by_top), 3)}), with their subfolders merged, or the {len(deepest)} "
        f"deepest ({listing(deepest, 3)}). Choose with classes='{TOP}' or '{DEEPEST}' (--classes), "
        "or give one of the subfolders."
    )


def _tables(given: Path, contents: walk.Contents, parts: dict[str, str]) -> Iterable[LabelTable]:
    """Those that name images: images of their own folder, and of the part that they are called."""
    usable = [name for name in contents.tables if not re.search(r"submission|readme", folded(name))]
    texts = [name for name in usable if name.lower().endswith(".txt")]
    for name in usable:
        path = PurePosixPath(name)
        if path.suffix.lower() in walk.SPREADSHEETS or (name in texts and len(texts) > MOST_TABLES):
            continue
        beside = [f for f in contents.images if f.startswith(name.removesuffix(path.name))]
        images = beside or contents.images
        images = [f for f in images if parts[f] == part_named(path.stem)] or images
        try:
            table = LabelTable.read(given / name, images)
        except FscilError:
            if path.suffix.lower() != ".txt":
                raise
            continue  # somebody's notes
        if table:
            yield table


def _from_tables(
    tables: Sequence[LabelTable], column: str | None, parts: dict[str, str], layout: Layout
) -> dict[str, str]:
    """Each listed file's class. A table may also give the files' parts, by a column or its name."""
    labels: dict[str, str] = {}
    named_parts = {part_named(table.path.stem) for table in tables}
    for table in tables:
        own = part_named(table.path.stem) if len(named_parts) > 1 else None
        split = table.split() or [own or ""] * len(table.files)
        for file, label, part in zip(table.files, table.labels(column), split, strict=True):
            if label and labels.setdefault(file, label) != label:
                raise several_classes(table.path, file, [labels[file], label])
            parts[file] = parts[file] or part_named(part) or ""
        layout.left_out[f"as {table.path.name} names them and they are not there"] = table.absent
    layout.note = f"labels from {listing(list(dict.fromkeys(t.path.name for t in tables)), 3)}"
    return labels


def _labels(
    given: Path, contents: walk.Contents, choice: str | None, layout: Layout
) -> tuple[dict[str, str], dict[str, str]]:
    """Each file's class, where it has one, and each file's part of the data set or ""."""
    folder_of = {file: tuple(file.split("/")[:-1]) for file in contents.images}
    photos: dict[Folders, int] = defaultdict(int)
    for folder in folder_of.values():
        photos[folder] += 1
    found = _without_parts(photos)
    paths, parts = _class_paths(found), {file: found[at][0] for file, at in folder_of.items()}
    in_class = {file: paths[at] for file, at in folder_of.items() if paths[at]}

    if choice not in (None, TOP, DEEPEST):
        name, _, column = str(choice).partition(":")
        tables = [t for t in _tables(given, contents, parts) if folded(t.path.name) == folded(name)]
        if not tables:
            raise FscilError(
                f"classes must be '{TOP}', '{DEEPEST}', or a table in {given} that names its "
                f"images, as 'labels.csv' or 'labels.csv:COLUMN'; not {choice!r}."
            )
        return _from_tables(tables, column or None, parts, layout), parts

    tables = [] if choice else list(_tables(given, contents, parts))
    trained = {path for file, path in in_class.items() if parts[file] in ("", TRAIN)}
    if tables and len(trained) < 2:
        tables = [table for table in tables if table.named_as_labels] or tables
        return _from_tables(tables, None, parts, layout), parts
    empty = next(filter(meant_for_labels, contents.tables), None)
    if empty and len(trained) < 2 and not choice:
        raise FscilError(
            f"{given / empty} gives no labels: it needs a column that names the images beside it, "
            f"and a column of classes. To go by the folders, pass classes='{TOP}' (--classes)."
        )

    counts: dict[Folders, int] = defaultdict(int)
    for file, path in in_class.items():
        if parts[file] in ("", TRAIN, TEST, VALIDATION):
            counts[path] += 1
    depth, note = _depth(given, counts, choice)
    names = {
        path: readable_name(path[0] if depth == TOP else "/".join(path))
        for path in paths.values()
        if path
    }
    labels = {file: names[path] for file, path in in_class.items()}
    for table in (table for table in tables if table.named_as_labels):
        if not labels.keys() & table.files:  # a flat part beside class folders
            labels |= _from_tables([table], None, parts, layout)
            continue
        by_folder = grouping([labels.get(file, "") for file in table.files])
        if all(grouping(table.columns[name]) != by_folder for name in table.named_as_labels):
            raise FscilError(
                f"The folders in {given} ({listing(sorted(set(labels.values())), 3)}) and the "
                f"table {table.path.name} group its photos differently. Choose the classes with "
                f"classes='{depth}' or '{table.path.name}' (--classes)."
            )
    layout.note = layout.note or note
    return labels, parts


def read_layout(given: Path, choice: str | None = None) -> Layout:
    """`choice` settles what is ambiguous: `top`, `deepest`, or a table as `labels.csv[:column]`."""
    contents = walk.walk(given)
    prefix = walk.wrapping_folders(contents.images)
    layout = Layout(given / prefix)
    layout.left_out["in a format that is not read, or as broken links"] = contents.unsupported
    labels, parts = _labels(given, contents, choice, layout)

    # The test part is the first that has labels; a competition's own has none.
    labelled = {parts[file] for file in labels}
    test = next((part for part in (TEST, VALIDATION) if part in labelled), None)
    if TRAIN in parts.values() and TRAIN not in labelled:
        sheets = [
            name for name in contents.tables if Path(name).suffix.lower() in walk.SPREADSHEETS
        ]
        raise FscilError(
            f"{given} is split into training and test photos, but they lie in no class folders, "
            "and no table gives their labels. Put each class in a folder of its own, or add a CSV "
            "file with the columns filename and label"
            + (f", such as {sheets[0]} saved as CSV." if sheets else ".")
        )
    used = {TRAIN, test} if TRAIN in labelled else labelled
    classes: dict[str, list[str]] = defaultdict(list)
    spelling: dict[str, str] = {}
    unused: list[str] = []
    unlabelled: list[str] = []
    # Training photos first: their spelling of a class is the one that counts.
    later = {file for file in contents.images if parts[file] != TRAIN and TRAIN in labelled}
    for file in sorted(contents.images, key=later.__contains__):
        if not file.startswith(prefix) or (file in labels and parts[file] not in used):
            unused.append(file)
        elif file not in labels:
            classless = unlabelled if parts[file] or layout.note else layout.loose
            classless.append(file.removeprefix(prefix))
        else:
            name = spelling.setdefault(class_key(labels[file]), labels[file])
            if name != labels[file] and parts[file] != test:
                raise case_clash(name, labels[file])
            classes[name].append(file.removeprefix(prefix))
    layout.classes = {name: classes[name] for name in sorted(classes, key=natural_key)}
    if test and TRAIN in labelled:
        layout.tested = {file.removeprefix(prefix) for file in labels if parts[file] == test}
    layout.left_out |= {"with no label": unlabelled, "outside the folders that are used": unused}
    return layout


def class_key(name: str) -> str:
    """Equal for names that are probably one class, typed in two ways."""
    return folded(name).rstrip(".\0 ")


def case_clash(name: str, other: str) -> FscilError:
    return FscilError(
        f"The classes {name!r} and {other!r} differ only in letter case or a final stop. Spell "
        "them alike if they are one class, or more differently if two."
    )
