"""Clean virtual environments outside the checkout, each with the core install and no more."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# These would let the checkout, or the caches of the tests' own environment, show through.
_OURS = ("PYTHON", "VIRTUAL_ENV", "NUMBA_", "GIT_", "XDG_CACHE_HOME")


def execute(*line, code=0, variables=None, **options):
    """Run a program that must exit with `code`; give the finished process."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_OURS)}
    options |= {"env": inherited | (variables or {}), "capture_output": True, "text": True}
    done = subprocess.run(list(map(str, line)), **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def lacking(what):
    """CI provides everything, so there a skip would hide a fault."""
    (pytest.fail if "CI" in os.environ else pytest.skip)(f"needs {what}")


def find_python(version):
    """Each is tried, since a version manager leaves names on the PATH that do not run."""
    named = (shutil.which(f"python{version}", path=folder) for folder in os.get_exec_path())
    for python in sys.executable, *filter(None, named):
        said = subprocess.run([python, "--version"], capture_output=True, text=True).stdout
        if said.startswith(f"Python {version}."):
            return python
    return lacking(f"Python {version}: put a python{version} that runs on the PATH")


def wheel(folder):
    execute(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (built,) = folder.glob("daskdedup-*-py3-none-any.whl")
    return built


def git_url(folder):
    """A new repository of the working tree's files, less those that git is told to ignore."""
    if not shutil.which("git"):
        lacking("git")
    variables = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}
    git = "git", "--git-dir", folder, "--work-tree", ROOT
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    execute("git", "init", "--bare", folder, variables=variables)
    execute(*git, "add", "--all", cwd=ROOT, variables=variables)
    execute(*git, *author, "commit", "--message", "The working tree", cwd=ROOT, variables=variables)
    return f"git+{folder.as_uri()}"


WAYS = {"wheel": wheel, "git": git_url}


@dataclass(frozen=True)
class Environment:
    folder: Path

    @property
    def python(self):
        return self.folder / "bin/python"

    @property
    def program(self):
        return self.folder / "bin/daskdedup"

    @property
    def package(self):
        (found,) = self.folder.glob("lib/python*/site-packages/daskdedup")
        return found

    def has(self, module):
        return (self.package.parent / module).exists()


def install(folder, version, way):
    """What it was installed from is gone afterwards."""
    environment, source = Environment(folder / "venv"), folder / "source"
    execute(find_python(version), "-m", "venv", environment.folder)
    execute(environment.python, "-m", "pip", "install", "--no-compile", WAYS[way](source))
    shutil.rmtree(source)
    return environment
