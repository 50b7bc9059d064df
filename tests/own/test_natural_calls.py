"""A run, a sweep, a name or a folder works wherever a user would pass one."""

import pytest

import fscil_lab as fl


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    grid = {"lambda_moti": [0, 4]}
    return fl.sweep("leaves", "motic", grid, "smoke", out=folder, validate=False, progress=False)


@pytest.mark.parametrize(
    "call",
    [
        fl.compare,
        fl.analysis.geometry_table,
        fl.plots.comparison_figure,
        fl.plots.cam_figure,
        fl.plots.cka_figure,
        fl.plots.tsne_figure,
        fl.widgets.Stepper,
        fl.widgets.cam,
        fl.widgets.cka,
        fl.widgets.tsne,
        fl.widgets.confusions,
    ],
    ids=lambda call: f"{call.__module__}.{call.__name__}",
)
def test_run_folder_and_sweep(swept, call):
    def shown(made):
        return bytes(made.image.value) if hasattr(made, "image") else made.files()

    run = swept.runs[0]
    alone, by_folder, both = (shown(call(given)) for given in (run, str(run.folder), [swept]))
    if isinstance(alone, dict):
        alone, by_folder, both = (
            files.get("png") or files["csv"] for files in (alone, by_folder, both)
        )
    assert alone == by_folder
    # These two show one model at a time, and start with the first.
    assert (both == alone) == (call in (fl.widgets.Stepper, fl.widgets.confusions))


def test_sweep_and_its_folder_stand_for_their_runs(swept):
    names = {"MoTiC, λ_MoTi = 0.0", "MoTiC, λ_MoTi = 4.0"}
    assert set(fl.compare([swept])["model"]) == set(fl.compare(swept)["model"]) == names
    folder = swept.runs[0].folder.parent
    assert sorted(fl.compare(folder)["Last"]) == sorted(r["last"] for r in swept.records)
    for given, words in ((swept, r"sweep\.runs\[0\]"), (folder, "one of the runs in it")):
        with pytest.raises(fl.FscilError, match=words):
            fl.evaluate(given)


def test_folder_in_place_of_a_benchmark_even_after_it_moved(photos, tmp_path):
    run = fl.train(photos, "baseline", "smoke", runs=tmp_path / "runs", progress=False)
    assert fl.evaluate("leaves/motic", str(photos)).setup.data == "my photos"
    moved = photos.rename(tmp_path / "moved")
    with pytest.raises(fl.FscilError, match="where they are now"):
        fl.evaluate(run.folder)
    assert fl.evaluate(run.folder, moved).sessions == run.result.sessions


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fl.evaluate(fl.MoTiC(), "leaves"), r"fscil_lab\.train"),
        (lambda: fl.evaluate(fl.benchmark("leaves"), "leaves"), "not a Benchmark"),
        (lambda: fl.evaluate(fl.encoder_of("leaves/ce")), "Pass one with this model"),
        (lambda: fl.train(fl.MoTiC(), "motic"), "Give a benchmark"),
        (lambda: fl.compare([]), "one or more"),
        (lambda: fl.widgets.cam("cifar100/ce"), "needs the images"),
        (lambda: fl.widgets.Stepper(["cifar100/ce", "leaves/ce"]), "share their classes"),
    ],
)
def test_error_says_what_to_pass(call, words):
    with pytest.raises(fl.FscilError, match=words):
        call()
