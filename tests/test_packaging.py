"""What a wheel holds, built from a checkout in which a user has left files of their own."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DIRECTORIES = ("msvi_core", "pages", "sample_data", ".streamlit")
FILES = ("app.py", "pyproject.toml", "requirements.txt", "README.md")
PRIVATE = [
    f"{directory}/private.{kind}" for directory in (".", *DIRECTORIES) for kind in ("csv", "json")
]


def build_distribution(directory, target):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return next((directory / "dist").iterdir())


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    checkout, unpacked = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("sdist")
    for directory in DIRECTORIES:
        shutil.copytree(
            ROOT / directory, checkout / directory, ignore=shutil.ignore_patterns("*.pyc")
        )
    for name in FILES:
        shutil.copy(ROOT / name, checkout)
    for name in (*PRIVATE, ".streamlit/private.toml"):
        (checkout / name).write_text("a patient")
    with tarfile.open(build_distribution(checkout, "sdist")) as sdist:
        packed = sdist.getnames()
        sdist.extractall(unpacked, filter="data")
    with zipfile.ZipFile(build_distribution(next(unpacked.glob("msvi-*")), "wheel")) as wheel:
        wheel.extractall(unpacked / "site")
    shutil.rmtree(checkout / "dist")
    with zipfile.ZipFile(build_distribution(checkout, "wheel")) as wheel:
        return packed + wheel.namelist(), unpacked / "site"


def test_user_files_are_not_packaged(distributions):
    assert [name for name in distributions[0] if "private" in name] == []


def test_the_wheel_holds_all_that_the_code_reads(distributions):
    package = distributions[1] / "msvi_core"
    for source, installed in (
        (ROOT / "msvi_core", package),
        (ROOT / "pages", package / "_app/pages"),
    ):
        files = [path for path in source.rglob("[!.]*.*") if path.suffix != ".pyc"]
        assert [path for path in files if not (installed / path.relative_to(source)).exists()] == []


def test_the_installed_dashboard_has_its_samples_and_privacy_settings(distributions):
    code = """
from streamlit import config
from streamlit.web import bootstrap
from msvi_core import cli, read_tables, samples

def print_options(script, *others):
    print(script, config.get_option("server.address"), config.get_option("client.showErrorLinks"))

bootstrap.run = bootstrap.run_asgi_app = print_options
assert samples.TEMPLATE.exists()
assert all(len(read_tables(item.paths)) and item.mapping for item in samples.SAMPLES.values())
cli.main([])
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=distributions[1], text=True, timeout=60
    )
    assert printed.strip() == f"{distributions[1] / 'msvi_core/_app/app.py'} 127.0.0.1 False"
