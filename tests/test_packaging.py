"""The other tests run on an editable install, which would hide a file that a wheel lacks."""

import shutil
import sys
import venv
from pathlib import Path

from tests.support import tiny

ROOT = Path(__file__).parents[1]
FOLDERS = {name: name for name in ("hyrea_plugins", "llamafactory_ext", "easyr1_ext")}
FOLDERS["examples"] = "hyrea_plugins/recipes"
BUILD_FILES = ("MANIFEST.in", "README.md", "hyrea_plugins.pth", "pyproject.toml", "setup.cfg", "setup.py")


def run(*command, cwd):
    return tiny.run(command, cwd, HYREA_DEVICE="", PYTHONPATH="")


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_an_sdist_installs_whole_and_uninstalls_cleanly(tmp_path):
    source, prefix, python = tmp_path / "source", tmp_path / "venv", tmp_path / "venv/bin/python"
    for name in FOLDERS:
        shutil.copytree(ROOT / name, source / name)
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-c", "from setuptools import build_meta; build_meta.build_sdist('..')", cwd=source)
    pip, offline = (sys.executable, "-m", "pip", "--isolated"), ("--no-index", "--no-deps", "--no-cache-dir")
    run(*pip, "wheel", *offline, "--no-build-isolation", *tmp_path.glob("*.tar.gz"), cwd=tmp_path)
    venv.create(prefix, symlinks=True)
    before, (site,) = set(prefix.rglob("*")), prefix.glob("lib/*/site-packages")

    run(*pip, "--python", python, "install", *offline, *tmp_path.glob("*.whl"), cwd=tmp_path)
    assert {Path(home, path) for name, home in FOLDERS.items() for path in files(ROOT / name)} <= files(site)
    assert "hyrea_plugins.hook" in run(python, "-c", "import sys; print(*sys.modules)", cwd=tmp_path).split()
    run(prefix / "bin/hyrea", "init", "work", cwd=tmp_path)
    assert (tmp_path / "work/examples/hyrea_sft.yaml").read_text() == (ROOT / "examples/hyrea_sft.yaml").read_text()

    run(*pip, "--python", python, "uninstall", "--yes", "hyrea-plugins", cwd=tmp_path)
    assert set(prefix.rglob("*")) <= before
