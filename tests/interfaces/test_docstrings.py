"""What a reader gets from Shift-Tab."""

import doctest
import inspect

import pytest

import fscil_lab as fl
from fscil_lab.config import Config

PACKAGES = [fl, fl.analysis, fl.papers, fl.plots, fl.widgets]
EXPORTS = {
    f"{package.__name__}.{name}": value
    for package in PACKAGES
    for name in package.__all__
    if callable(value := getattr(package, name))
}
WITH_EXAMPLES = [name for name, value in EXPORTS.items() if ">>>" in (value.__doc__ or "")]


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_and_setting_is_described(name):
    value = EXPORTS[name]
    own = vars(value).get("__doc__") if isinstance(value, type) else value.__doc__
    assert len((own or "").split("\n\n")[0].split()) >= 5
    if isinstance(value, type):
        members = [member for key, member in vars(value).items() if not key.startswith("_")]
        public = [m for m in members if inspect.isfunction(m) or isinstance(m, property)]
        assert not [m for m in public if name.count(".") == 1 and not inspect.getdoc(m)]
    if isinstance(value, type) and issubclass(value, Config):
        for setting, field in value.model_fields.items():
            assert field.description
            assert f"\n    {setting}=" in own


@pytest.mark.parametrize("name", ["benchmark", "train", "evaluate", "sweep", "compare"])
def test_main_functions_name_each_argument_and_have_an_example(name):
    function = getattr(fl, name)
    arguments = function.__doc__.partition("Args:")[2]
    assert [p for p in inspect.signature(function).parameters if p not in arguments] == []
    assert f"fscil_lab.{name}" in WITH_EXAMPLES


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(
        EXPORTS[name], name, globs={"__name__": "__main__"}
    ):
        runner.run(example)
    assert (runner.failures, runner.tries > 0) == (0, True)
