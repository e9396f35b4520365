"""`pytest -m gpu`, for a machine that is lent for minutes and can install nothing.

The most telling tests run first, and whatever needs a missing package is skipped with its name.
No other selection skips for that reason, since in CI a skip would hide a fault.
"""

import pytest

# Parts of test ids, by how much a failure tells. The rest come next, and CuPy's are last.
FIRST = (
    "test_fused.py",
    "test_a_run_equals_the_cpus",
    "probe",
    "test_card.py",
    "[cuda",
    "test_driver.py",
    "test_cuda.py",
)


def _chosen(config):
    return config.getoption("markexpr") == "gpu"


def _missing(error):
    """The package, other than ours, for lack of which the error was raised."""
    while error is not None and not isinstance(error, ModuleNotFoundError):
        error = error.__cause__ or error.__context__
    package = error and error.name and error.name.partition(".")[0]
    return package if package not in ("daskdedup", "tests") else None


def pytest_ignore_collect(collection_path, config):
    """Leave out files and folders with no such test, since importing them takes a minute."""

    def wanted(file):
        return "gpu" in str(file.relative_to(config.rootpath)) or b"mark.gpu" in file.read_bytes()

    files = collection_path.rglob("test_*.py") if collection_path.is_dir() else [collection_path]
    return (_chosen(config) and not any(map(wanted, files))) or None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _skipped_if_missing(report, collector, report.call)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _skipped_if_missing((yield), item, call)


def _skipped_if_missing(report, node, call):
    if report.failed and _chosen(node.config) and (package := _missing(call.excinfo.value)):
        report.outcome, report.longrepr = "skipped", (str(node.path), 1, f"needs {package}")
    return report


def pytest_configure(config):
    if _chosen(config):
        config.option.reportchars += "s"
        config.addinivalue_line("markers", "timeout: has no effect without pytest-timeout")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    def rank(item):
        telling = (at for at, part in enumerate(FIRST) if part in item.nodeid)
        return "cupy" in item.nodeid, next(telling, len(FIRST))

    if _chosen(config):
        items.sort(key=rank)
