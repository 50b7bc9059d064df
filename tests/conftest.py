import subprocess
import sys

import pytest
from helpers import SHARED, write_folder
from hypothesis import settings

import fscil_lab as fl

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real data in ../shared, which is not part of the project")
    return SHARED


@pytest.fixture(scope="session")
def cifar_dir(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar")
    subprocess.run([sys.executable, shared / "tools/unpack_cifar100.py", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def cifar(cifar_dir):
    return fl.benchmark("cifar100", data=cifar_dir)


@pytest.fixture(scope="session")
def leaves():
    return fl.benchmark("leaves")


@pytest.fixture(scope="session")
def smoke_run(leaves):
    return fl.train(leaves, "motic", "smoke", progress=False)


@pytest.fixture
def photos(tmp_path):
    """Six classes of ten PNG files."""
    return write_folder(tmp_path / "my photos", [f"class {n}" for n in (1, 2, 3, 10, 11, 20)], 10)
