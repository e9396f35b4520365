"""Replaces the package's constants and functions for a test, and fails if that had no effect.

    def test_small_leaves_change_nothing(tune):
        tune(leaf_rows=16)

Where a fixture will not do (Hypothesis, a wider scope), write `with Tuning() as tune`.
"""

import contextlib
import functools
import pkgutil
import sys

# A name that is imported with `from` is listed in the module whose use of it the tests replace.
KNOBS = {
    "array_batch_bytes": "daskdedup.formats.arrays.parts._LARGEST_BATCH",
    "backend_gpu_count": "daskdedup.kernels.backend.gpu_count",
    "bin_rows": "daskdedup.dedup.estimate.costs._BIN_ROWS",
    "bucket_keys": "daskdedup.kernels.bits.MOST_KEYS",
    "bucket_rows": "daskdedup.ingest.id_buckets._BUCKET_ROWS",
    "capacity": "daskdedup.dedup.estimate.budget._Budget.capacity",
    "cheap_operations": "daskdedup.dedup.estimate.costs._CHEAP",
    "checksum_unit_bytes": "daskdedup.ingest.checksums._UNIT_BYTES",
    "choose_bands": "daskdedup.dedup.signs.search.choose_bands",
    "choose_engine": "daskdedup.kernels.gpu.choice.choose",
    "cluster_gpus": "daskdedup.execute.clusters.cuda.gpus",
    "connect_seconds": "daskdedup.execute.clusters.choice._CONNECT_SECONDS",
    "copies_held_bytes": "daskdedup.dedup.probe.copies._HELD_BYTES",
    "copy_tables": "daskdedup.export.tables.copy_tables",
    "cpu_scan": "daskdedup.kernels.triangle.scan",
    "cut_leaf_rows": "daskdedup.kernels.leaves.LEAF_ROWS",
    "default_models": "daskdedup.embedding.models.DEFAULTS",
    "driver_gpu_count": "daskdedup.kernels.gpu.driver.gpu_count",
    "embed_lead_in": "daskdedup.embedding.pieces._LEAD_IN",
    "ensure_unit": "daskdedup.execute.stage._ensure",
    "exact_is_cheap": "daskdedup.dedup.estimate.costs.exact_is_cheap",
    "expiry_seconds": "daskdedup.store.lease.EXPIRY_SECONDS",
    "fewest_block_rows": "daskdedup.store.layout._FEWEST_ROWS",
    "finish_unit": "daskdedup.store.units.Output.finish",
    "frame_step": "daskdedup.ingest.frames._STEP",
    "fused_engines": "daskdedup.kernels.gpu.choice.fused",
    "groups_held_rows": "daskdedup.results.groups._HELD_ROWS",
    "heartbeat_seconds": "daskdedup.store.lease.HEARTBEAT_SECONDS",
    "held_runs": "daskdedup.verbs.against.ngrams._HELD_RUNS",
    "id_positions": "daskdedup.kernels.ids.positions",
    "job_folders": "daskdedup.training.staging._JOB_FOLDERS",
    "join_block_rows": "daskdedup.export.join._BLOCK_ROWS",
    "json_line": "daskdedup.formats.text.jsonl.JsonLines.parsed",
    "json_measuring_step": "daskdedup.formats.text.json_limits._STEP",
    "kmeans_group_rows": "daskdedup.dedup.estimate.costs.GROUP_ROWS",
    "kmeans_rounds": "daskdedup.dedup.estimate.costs.ROUNDS",
    "leaf_rows": "daskdedup.dedup.greedy._LEAF_ROWS",
    "light_rows": "daskdedup.store.dataset._LIGHT_ROWS",
    "linger_seconds": "daskdedup.kernels.gpu.memory._LINGER_SECONDS",
    "machine": "daskdedup.store.lease._machine",
    "model_place": "daskdedup.embedding.card.place",
    "most_copies": "daskdedup.dedup.search.buckets._MOST_COPIES",
    "most_cuts": "daskdedup.dedup.probe.search._MOST_CUTS",
    "most_direct": "daskdedup.dedup.probe.nominate.MOST_DIRECT",
    "most_null_records": "daskdedup.formats.text.delimited.MOST_NULL_RECORDS",
    "picking_chunk_bytes": "daskdedup.formats.text.format._CHUNK_BYTES",
    "pinned_bytes": "daskdedup.kernels.gpu.devices._PINNED_BYTES",
    "preview_nanoseconds": "daskdedup.dedup.recall.wider._NEGLIGIBLE",
    "preview_run_cost": "daskdedup.dedup.recall.wider._RUN_A_VALUE",
    "ranking_counters": "daskdedup.kernels.ranking._COUNTERS",
    "ranking_held": "daskdedup.kernels.ranking._HELD",
    "reference_bands": "daskdedup.dedup.signs.reference.choose_bands",
    "repeats_few_rows": "daskdedup.ingest.repeats._FEW_ROWS",
    "settled_bytes": "daskdedup.dedup.greedy._SETTLED_BYTES",
    "small_bytes": "daskdedup.dedup.search.buckets._SMALL_BYTES",
    "split_exact_pairs": "daskdedup.splitting.leaks._EXACT_PAIRS",
    "split_rounds": "daskdedup.splitting.rounds._MOST_ROUNDS",
    "split_search": "daskdedup.splitting.leaks.Searcher._search",
    "text_batch_rows": "daskdedup.formats.text.scanning._BATCH_ROWS",
    "text_block_bytes": "daskdedup.formats.text.decoding._BLOCK_BYTES",
    "text_most_cuts": "daskdedup.formats.text.scanning._MOST_CUTS",
    "text_short_bytes": "daskdedup.formats.text.decoding._SHORT_BYTES",
    "timed_shape": "daskdedup.kernels.gpu.trial._TIMED_SHAPE",
    "uneven": "daskdedup.dedup.estimate.costs._UNEVEN",
    "weights_unit_blocks": "daskdedup.sampling.weights.UNIT_BLOCKS",
    "wide_enough": "daskdedup.dedup.sizing.wide_enough",
}


def current(knob):
    """What the knob holds now, for a replacement that calls the function it replaces."""
    return pkgutil.resolve_name(KNOBS[knob])


class Tuning(contextlib.ExitStack):
    """Patches that are undone when the `with` block ends. By then each must have been used.

    A constant is used when the package's code reads it, and a function when it is called, on any
    thread of this process.
    """

    def __init__(self):
        super().__init__()
        self._unused = {}

    def __call__(self, **values):
        for knob, value in values.items():
            patch = object()
            self._unused[patch] = f"{knob} ({KNOBS[knob]})"
            self._replace(knob, value, functools.partial(self._unused.pop, patch, None))

    def unchecked(self, **values):
        """Patch with no demand for use: a tripwire, or a setting that a checked patch proves."""
        for knob, value in values.items():
            self._replace(knob, value, lambda: None)

    def _replace(self, knob, value, used):
        path, _, name = KNOBS[knob].rpartition(".")
        owner = pkgutil.resolve_name(path)
        original = vars(owner)[name]
        if callable(original):
            self.callback(setattr, owner, name, original)
            setattr(owner, name, _watched(value, original, used))
        else:
            key = next(key for key in vars(owner) if key == name)
            self.callback(_put, vars(owner), key, original)
            _put(vars(owner), _WatchedName(name, path.partition(".")[0], used), value)

    def __exit__(self, kind, *details):
        super().__exit__(kind, *details)
        if self._unused and kind is None:
            raise AssertionError(f"patched to no effect: {', '.join(self._unused.values())}")


def _watched(function, original, used):
    # Under the original's name it is pickled by reference, so a task calls this very object.
    @functools.wraps(original, updated=())
    def call(*arguments, **keywords):
        used()
        return function(*arguments, **keywords)

    return call


class _WatchedName(str):
    """A key of a module's namespace that sees each look-up, since the dict must call its `==`.

    The value stays a plain one, so a number that goes straight to `range` or NumPy is seen too.
    """

    __hash__ = str.__hash__

    def __new__(cls, name, package, used):
        self = super().__new__(cls, name)
        self._package, self._used = package, used
        return self

    def __eq__(self, other):
        reader = sys._getframe(1).f_globals.get("__name__", "")
        if reader.partition(".")[0] == self._package:
            self._used()
        return str.__eq__(self, other)


def _put(namespace, key, value):
    # Assigning alone would keep the key that is there.
    del namespace[key]
    namespace[key] = value
