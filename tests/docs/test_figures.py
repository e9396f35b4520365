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


def test_the_machines_are_described_on_one_page():
    assert [page for page in PAGES if re.search("EPYC|Xeon", text(page))] == [BENCHMARKS]
