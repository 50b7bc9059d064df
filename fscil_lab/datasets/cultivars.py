"""CottonCultivar and SoyCultivarLocal (Yu et al., 2021): six leaves of each cultivar.

SSFE-Net pools the six and tests on one, without saying which. Here the split seed picks it:
seeds 0 to 5 hold out each of the six in turn.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from fscil_lab.datasets.benchmark import Catalog
from fscil_lab.datasets.folder import split_classes
from fscil_lab.datasets.layout import Layout
from fscil_lab.datasets.protocol import Protocol
from fscil_lab.datasets.splitting import Splitting
from fscil_lab.datasets.tables import read_pairs
from fscil_lab.errors import FscilError, listing
from fscil_lab.images.walk import Finder, children, image_files, locate, natural_key

FLAT_NAME = re.compile(r"(\d+)_\d+_(train|test)\.\w+", re.IGNORECASE)
SOURCE = "https://github.com/XiaohanYu-GU/Ultra-FGVC"


@dataclass(frozen=True)
class Cultivars:
    name: str
    TITLE: str
    folder_names: str
    PROTOCOLS: tuple[Protocol, ...]

    def find(self, root: Path) -> Path | None:
        def holds_it(folder: Path) -> bool:
            inside = children(folder)
            return "anno" in inside or any(map(FLAT_NAME.fullmatch, inside))

        return locate(root, self.folder_names, holds_it)

    def present(self, root: Path) -> bool:
        return self.find(root) is not None

    def load(self, root: Path, splitting: Splitting) -> Catalog:
        folder = self.find(root)
        if folder is None:
            raise FscilError(
                f"{self.TITLE} is not in {root}. Its makers offer no plain address: follow the "
                f"link at {SOURCE}, and unpack it there as {self.name}/images/ and "
                f"{self.name}/anno/."
            )
        files, expected = _files_by_class(folder), self.PROTOCOLS[0].classes
        uneven = [f"class {name} has {len(six)}" for name, six in files.items() if len(six) != 6]
        if len(files) != expected or uneven:
            raise FscilError(
                f"{self.TITLE} has {expected} classes of 6 images, but {folder} has "
                f"{listing([f'{len(files)} classes', *uneven], 10)}."
            )
        held = splitting.seed % 6
        tested = {six[held] for six in files.values()}
        splitting = replace(splitting, look_alikes=True)  # six distinct leaves, scanned alike
        catalog = split_classes(self.name, self.TITLE, Layout(folder, files, tested), splitting)
        note = f"image {held + 1} of each class's six held out"
        return replace(catalog, protocols=self.PROTOCOLS, note=note)


def _files_by_class(folder: Path) -> dict[str, list[str]]:
    paths = image_files(folder)
    if anno := children(folder).get("anno"):
        finder = Finder(paths)
        tables = [path for name, path in children(anno).items() if name.endswith(".txt")]
        pairs = [(n, finder.path(f)) for t in tables for n, f in read_pairs(t, number_first=False)]
    else:
        pairs = [(int(match[1]), path) for path in paths if (match := FLAT_NAME.fullmatch(path))]
    grouped = defaultdict(set)  # val.txt may repeat test.txt
    for number, path in pairs:
        grouped[number].add(path)
    return {str(number): sorted(grouped[number], key=natural_key) for number in sorted(grouped)}


cotton = Cultivars(
    "cotton", "CottonCultivar", r"cotton.*", (Protocol(40, 5, 5, 8), Protocol(60, 5, 5, 4))
)
soy = Cultivars(
    "soy", "SoyCultivarLocal", r"soy(bean200.*|local|cultivarlocal)?", (Protocol(100, 10, 5, 10),)
)
