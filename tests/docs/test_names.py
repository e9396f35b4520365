"""What the manual names exists: files, headings, flags, make targets and public names."""

import inspect
import os
import pkgutil
import re
import tomllib

import click
import pytest

import daskdedup
from daskdedup import cli, streams, training
from daskdedup.execute.keywords import WhereKeywords
from tests.docs.manual import PAGES, ROOT, anchors, blocks, code_spans, links

FLAG = r"(?<![\w-])--[a-z][a-z-]*"
OTHER_PROGRAMS_FLAGS = {
    *("--batch", "--clusters", "--constraint", "--exclusive", "--gpu-bind", "--gres"),  # sbatch
    *("--nodefile", "--nodelist", "--no-requeue", "--prefer", "--reservation", "--signal"),
    "--wait",
    "--interface",  # dask worker
    "--eps-list",  # SemDeDup
}
OTHER_PROGRAMS_CALLS = {"iter", "len", "float32"}
OTHER_PROGRAMS_KEYWORDS = {"use_dictionary", "lang", "centroid", "sep", "use_distributed_sampler"}
MODULES = daskdedup, streams, training


def code(page):
    commands = (command for block in blocks(page) for command, _ in block.commands())
    return [*code_spans(page), *commands]


def flags_of(command):
    parameters = command.get_params(click.Context(command))
    return {name for parameter in parameters for name in parameter.opts}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = os.path.normpath(os.path.join(os.path.dirname(page), path)) if path else page
        assert (ROOT / target).exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    assert {link.partition("#")[0] for link in links("README.md")} >= set(PAGES[1:])


@pytest.mark.parametrize("page", PAGES)
def test_flags_exist(page):
    ours = {name: flags_of(command) for name, command in cli.commands.commands.items()}
    recipes = "".join(path.read_text() for path in ROOT.glob("recipes/**/*.py"))
    anywhere = flags_of(cli.commands).union(
        *ours.values(), re.findall(rf'add_argument\(\s*"({FLAG})"', recipes), OTHER_PROGRAMS_FLAGS
    )
    for text in code(page):
        command = re.match(r"daskdedup ([a-z]+)", text)
        known = ours[command[1]] if command else anywhere
        assert set(re.findall(FLAG, text.split(" #")[0])) <= known, text


@pytest.mark.parametrize("page", PAGES)
def test_make_targets_and_paths_in_the_repository_exist(page):
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for text in code(page):
        for target in re.findall(r"^make ([\w-]+)", text):
            assert target in targets
        for path in re.findall(r"(?<![\w/.])(?:recipes|tests|daskdedup)/[\w/.]+", text):
            assert (ROOT / path).exists()


@pytest.mark.parametrize("page", PAGES)
def test_extras_exist(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for text in code(page):
        for extra in re.findall(r'pip install "\.\[(\w+)\]"', text):
            assert extra in project["optional-dependencies"]


def public():
    """Each public function, class and method, by its last name."""
    for module in MODULES:
        for name in module.__all__:
            yield name, (thing := getattr(module, name))
            if inspect.isclass(thing):
                yield from inspect.getmembers(thing, inspect.isfunction)


def keywords_of(thing):
    return set(inspect.signature(thing).parameters) if inspect.isfunction(thing) else set()


def takes_any_keyword(thing):
    """Whether it has `**keywords` that no `Unpack` lists."""
    parameters = inspect.signature(thing).parameters.values() if inspect.isfunction(thing) else ()
    return any(p.kind is p.VAR_KEYWORD and "Unpack" not in str(p.annotation) for p in parameters)


@pytest.mark.parametrize("page", PAGES)
def test_python_names_and_keywords_exist(page):
    takes, open_ended = {}, set()
    for name, thing in public():
        function = thing.__init__ if inspect.isclass(thing) else thing
        takes.setdefault(name, set()).update(keywords_of(function))
        if takes_any_keyword(function):
            open_ended.add(name)
    anywhere = OTHER_PROGRAMS_KEYWORDS.union(*takes.values(), WhereKeywords.__annotations__)
    for text in code_spans(page):
        for name in re.findall(r"(?<![\w/])daskdedup(?:\.\w+)+", text):
            pkgutil.resolve_name(name)
        for owner, name in re.findall(r"\b(Pipeline|Run|Selection)\.(\w+)", text):
            cls = getattr(daskdedup, owner)
            assert name in {*dir(cls), *cls.__annotations__}, text
        assert set(re.findall(r"(\w+)\(", text)) <= {*takes, *OTHER_PROGRAMS_CALLS}, text
        text = re.sub(rf"\b(?:{'|'.join(open_ended)})\([^()]*\)", "", text)
        assert set(re.findall(r"(?<![\w-])(\w+)=", text)) <= anywhere, text
        for name, arguments in re.findall(r"(\w+)\(([^()]*)\)", text):
            known = takes.get(name, anywhere)
            assert set(re.findall(r"(\w+)=", arguments)) <= known, text


def test_the_manual_gives_every_public_name():
    words = {
        word for page in PAGES for text in code_spans(page) for word in re.findall(r"\w+", text)
    }
    assert {name for module in MODULES for name in module.__all__} - words == set()
