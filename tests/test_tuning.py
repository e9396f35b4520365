import ast
import pickle
import re
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import daskdedup
from tests.tuning import KNOBS, Tuning, current

SOURCE = """
SIZE = 3
COPY = SIZE

def read():
    return len(range(SIZE))

def bound(size=SIZE):
    return size + COPY

def outer():
    return read()

alias = read
"""


@pytest.fixture
def toy(monkeypatch):
    module = types.ModuleType("toy")
    exec(SOURCE, vars(module))
    monkeypatch.setitem(sys.modules, "toy", module)
    for name in "SIZE", "read", "absent":
        monkeypatch.setitem(KNOBS, name.lower(), f"toy.{name}")
    return module


def test_a_constant_read_by_hot_code_on_an_older_thread_counts_and_is_put_back(toy):
    with ThreadPoolExecutor(1) as pool:
        assert {pool.submit(toy.read).result() for _ in range(200)} == {3}
        with Tuning() as tune:
            tune(size=5)
            assert pool.submit(toy.read).result() == 5
    assert toy.read() == 3
    assert {type(name) for name in vars(toy)} == {str}


def test_a_constant_that_only_copies_defaults_and_the_test_read_is_dead(toy):
    tune = Tuning()
    tune(size=5)
    assert (toy.SIZE, toy.bound()) == (5, 6)
    with pytest.raises(AssertionError, match=r"no effect: size \(toy.SIZE\)"):
        tune.close()
    assert toy.SIZE == 3


def test_a_function_counts_when_called_even_through_a_pickle(toy):
    with Tuning() as tune:
        tune(read=lambda: 7)
        assert pickle.loads(pickle.dumps(toy.read))() == 7
    assert toy.outer() == 3


def test_a_function_that_is_called_only_by_another_name_is_dead(toy):
    tune = Tuning()
    tune(read=lambda: 7)
    assert toy.alias() == 3
    with pytest.raises(AssertionError, match="no effect: read"):
        tune.close()


def test_a_patch_that_is_replaced_before_any_use_is_dead(toy):
    tune = Tuning()
    tune(size=5)
    tune(size=6)
    assert toy.read() == 6
    with pytest.raises(AssertionError, match="no effect: size"):
        tune.close()


def test_a_name_that_is_gone_is_an_error_even_unchecked(toy):
    with pytest.raises(KeyError, match="absent"):
        Tuning().unchecked(absent=1)


def test_the_fixture_fails_a_test_whose_patch_is_dead(pytester):
    pytester.makeconftest("from tests.conftest import tune")
    pytester.makepyfile("def test_nothing(tune): tune(leaf_rows=1)")
    result = pytester.runpytest_inprocess()
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*patched to no effect: leaf_rows*"])


def bound_at_import(node):
    """The names that are read outside any function's body, or imported with `from`."""
    if isinstance(node, ast.ImportFrom):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
        yield node.id if isinstance(node, ast.Name) else node.attr
    function = isinstance(node, ast.FunctionDef | ast.Lambda)
    for child in [node.args] if function else ast.iter_child_nodes(node):
        yield from bound_at_import(child)


def test_every_knob_exists_and_no_constant_has_a_copy_that_a_patch_would_miss():
    sources = {p: p.read_text() for p in Path(daskdedup.__file__).parent.rglob("*.py")}
    copied = []
    for knob, location in KNOBS.items():
        if callable(current(knob)):
            continue
        module, _, name = location.rpartition(".")
        for path, text in sources.items():
            # Another module may have a constant of its own by that name.
            own = str(path) != sys.modules[module].__file__ and re.search(
                rf"^[\w, ]*\b{name}\b[\w, ]*=", text, re.MULTILINE
            )
            if name in text and not own and name in bound_at_import(ast.parse(text)):
                copied.append((knob, path.name))
    assert copied == []
