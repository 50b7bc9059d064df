"""Keeps the tests, and the notebooks' kernels, away from the user's cache and data."""

import os
import shutil
import tempfile


def pytest_configure(config):
    scratch = tempfile.mkdtemp(prefix="fscil lab tests ")  # with spaces, as on Windows
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    os.environ["FSCIL_LAB_CACHE"] = scratch
    os.environ["FSCIL_LAB_OUTPUT"] = f"{scratch}/output"
    os.environ["HF_HUB_OFFLINE"] = "1"  # a test that needs real weights says so
    os.environ["FSCIL_LAB_PRESET"] = "smoke"
    os.environ["FSCIL_LAB_DATA"] = os.environ.get("FSCIL_LAB_TEST_DATA") or f"{scratch}/data"
    if config.getoption("numprocesses") or hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = "1"  # processes that share cores must not spin on them
