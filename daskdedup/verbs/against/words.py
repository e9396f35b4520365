"""The part of `against` that compares words: which texts it reads, and what it adds to the run."""

import uuid
from dataclasses import dataclass
from functools import partial

from msgspec import structs

from daskdedup.embedding.job import choose_text
from daskdedup.embedding.texts import DatasetTexts, column_texts
from daskdedup.errors import InputError
from daskdedup.formats.parts import Chain
from daskdedup.ingest.source import Source
from daskdedup.store.arrays import entries
from daskdedup.store.dataset import Dataset
from daskdedup.store.manifest import fingerprint
from daskdedup.verbs.against import ngrams
from daskdedup.verbs.against.matches import remove_matched
from daskdedup.verbs.against.reference import Opened, as_reference, reference_text
from daskdedup.verbs.base import Outlook, Underway
from daskdedup.verbs.embed import Embed


@dataclass(frozen=True)
class _Side:
    """Where one side's texts are: in columns of its table, or else in its items."""

    text: tuple[str, ...]
    tabular: bool
    roles: tuple[str, ...]

    def texts(self, dataset: Dataset, source: Source) -> ngrams.Texts:
        if self.tabular and source.table:
            chain, identity = (
                column_texts(source.table, self.text, self.roles),
                source.table.identity,
            )
        else:
            chain = Chain(tuple(DatasetTexts(part, self.text) for part in source.chain.parts))
            identity = source.identity or uuid.uuid4().hex
        key = dataset.key, identity, self.text, self.roles
        return ngrams.Texts(dataset, chain, not self.tabular, key)


@dataclass(frozen=True)
class Words:
    """A checked search for runs of `length` words."""

    length: int
    own: _Side
    other: _Side

    def effect(self, run: Underway, reference: Dataset, source: Source) -> Underway:
        """The run without the rows that match its last reference."""
        runner, (*listed, entry), warnings = run.runner, run.manifest.references, []
        with as_reference():
            indexed = ngrams.index(runner, self.other.texts(reference, source), self.length)
        own = self.own.texts(run.dataset, run.source)
        key = fingerprint(own.key, indexed.digest, self.length)
        search = partial(ngrams.search, runner, key, own, indexed, self.length)
        left, matches = remove_matched(
            runner, "ngrams", key, run.dataset, search, len(listed), run.manifest.matches, False
        )
        if short := indexed.total("short"):
            warnings.append(
                f"{short:,} of the {reference.alive:,} rows of {entry.name} have fewer than "
                f"{self.length} words, so they cannot be found inside longer texts: "
                "give a smaller ngram (--against-ngram)"
            )
        removed = run.dataset.alive - left.alive
        counts = {"removed": entry.removed + removed, "by_ngram": removed, "ngram": self.length}
        return run.leaving(left, matched=removed).noting(
            references=[*listed, structs.replace(entry, text=list(self.other.text), **counts)],
            matches=entries(runner.root, matches),
            warnings=run.manifest.warnings + warnings,
        )


def check_words(length: int, text: tuple[str, ...], outlook: Outlook, other: Opened) -> Words:
    """Find the texts of both sides. Before any `embed`, the input's are those of the next one."""
    source, made = outlook.source, outlook.made
    later = next((verb.recipe for verb in outlook.later if isinstance(verb, Embed)), None)
    named = outlook.text or (later.text if later else ())
    roles = (made.way.roles if made else later and later.roles) or ()
    records = source.records, other.source.records, made and made.records
    if not named and any(one and one.content for one in records):
        raise InputError(
            "ngram (--against-ngram) compares the words of texts, and these are images"
        )
    tabular = not source.itemised or bool(outlook.assigned.intersection(named))
    own = _Side(choose_text(source, named, outlook.assigned) if tabular else named, tabular, roles)
    theirs = other.job.text if other.job else text
    if not other.source.itemised:
        with as_reference():
            theirs = _their_text(other.source, theirs, own.text)
    return Words(length, own, _Side(theirs, not other.source.itemised, roles))


def _their_text(source: Source, named: tuple[str, ...], ours: tuple[str, ...]) -> tuple[str, ...]:
    """Unless it is named or was embedded, it is the column that the input has, or the clear one."""
    parts = source.table.chain.parts if source.table else ()
    shared = bool(parts) and set(ours) <= set(parts[0].schema.names)
    embedded = source.records is not None and bool(source.records.text)
    return reference_text(source, named or ours * (shared and not embedded))
