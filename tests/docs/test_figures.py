"""Measured figures have one home, docs/benchmarks.md."""

import re

from tests.docs.manual import PAGES, ROOT

BENCHMARKS = "docs/benchmarks.md"


def text(page):
    return (ROOT / page).read_text("utf-8")


def numbers(passage):
    return set(re.findall(r"\d+(?:[.,]\d+)*%?", passage))


def test_the_readme_repeats_only_figures_of_the_benchmarks():
    speed = text("README.md").split("\n## Speed\n")[1].split("\n## ")[0]
    assert set() < numbers(speed) <= numbers(text(BENCHMARKS))


def test_the_machine_is_described_once():
    assert [page for page in PAGES for _ in re.findall("EPYC", text(page))] == [BENCHMARKS]
