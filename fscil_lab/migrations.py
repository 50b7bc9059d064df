"""From each stored format's earlier versions to today's. Files on disk are never rewritten."""

import re
from collections.abc import Callable
from typing import Any

Content = dict[str, Any]

RENAMED_IN_2 = {"scale": "logit_scale", "auto_augment_odds": "auto_augment_probability"}
# Settings that version 1 lacked, with the values that it behaved as. Each method is known by a
# setting that only it has, so that its subclasses are too.
IMPLIED_IN_1: dict[str, Content] = {
    "local_crops": {"classifier_view": "query"},  # SAVC
    "task_ways": {"refinement": "normalised"},  # SPPR
    "virtual_classes": {"voters": 0},  # FACT
}


def _renamed(settings: Content) -> Content:
    return {RENAMED_IN_2.get(key, key): value for key, value in settings.items()}


def _settings_2(record: Content) -> Content:
    if "settings" not in record:
        return record
    settings = {"head": "ncm", "mirror": False} | _renamed(record["settings"])
    for marker, implied in IMPLIED_IN_1.items():
        if marker in settings:
            settings |= implied
    if record.get("own_head"):
        settings["head"] = "own"
    return {key: value for key, value in record.items() if key != "own_head"} | {
        "settings": settings
    }


def _seed_apart(described: Content) -> Content:
    """Version 1 ended the words for a run's scale with its seed."""
    found = re.fullmatch(r"(.*), seed (\d+)", described["scale"])
    return described | ({"scale": found[1], "seed": int(found[2])} if found else {})


def _encoder_2(about: Content) -> Content:
    return {"transform": about["framing"], "history": _seed_apart(about["history"])}


def _result_2(result: Content) -> Content:
    setup = _seed_apart(result["setup"])
    return result | {"setup": setup | {"validation": setup["data"].endswith(" validation")}}


def _classifier_2(about: Content) -> Content:
    """Its shots were cut out of the centre of their photos, so further ones must be too."""
    return about | ({"whole": False} if "pretrained" in about else {})


def _classifier_3(about: Content) -> Content:
    """Its features stay as they are, and the better head needs nothing more."""
    return {
        "token_blocks": [],
        "head": "lda",
        "mirror": False,
        "from_run": False,
        "base": [],
    } | about


def _split_2(split: Content) -> Content:
    return split | {"is_validation": split["title"].endswith(" validation")}


def _sweep_2(sweep: Content) -> Content:
    records = [record | {"point": _renamed(record["point"])} for record in sweep["records"]]
    return _settings_2(sweep) | {"records": records}


def _cka_2(cka: Content) -> Content:
    rest = {key: value for key, value in cka.items() if key != "caption"}
    return rest | {"description": cka["caption"].removeprefix("Measured here: ")}


MIGRATIONS: dict[str, list[Callable[[Content], Content]]] = {
    "run": [_settings_2],
    "recording": [_settings_2],
    "encoder": [_encoder_2],
    "result": [_result_2],
    "classifier": [_classifier_2, _classifier_3],
    "split": [_split_2],
    "sweep": [_sweep_2],
    "cka": [_cka_2],
}
"""For each kind of file, the steps from version 1 to 2, from 2 to 3, and so on."""
