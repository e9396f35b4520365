"""Whether long and foreign texts are judged by all that they say, on real text from Debian.

python long_texts.py [headers] [scripts] [planted] [--documents 2000] [--show]

headers  Documents that share licences and preambles, with the defaults and with `--long head`.
scripts  Distinct sentences in twelve scripts, of which none may be removed.
planted  Questions planted in long documents, all of which `--against-ngram` must find.
"""

import argparse
import difflib
import itertools
import random
import re
import sys
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

import corpora
import jaccard
import orjson
import texts
import timing
from contest import goal

UNRELATED, NEARLY_SAME = 0.3, 0.9  # Jaccard similarities.
SENTENCES = 100  # In each script.
NGRAM = 13
PLACES = {"start": 0, "middle": 0.5, "end": 1}
EDITS = {
    "verbatim": str,
    "upper case": str.upper,
    "other punctuation": lambda text: re.sub("[,?]", "", text).replace(" ", ", ", 2) + "...",
    "line breaks": lambda text: textwrap.fill(text, 30, break_long_words=False),
}


def dedup(path: Path, *flags: object) -> tuple[float, list[dict]]:
    """The seconds that `dedup` took as a whole process, and each row's decision."""
    with tempfile.TemporaryDirectory(dir=corpora.cache()) as scratch:
        command, run, out = [sys.executable, "-m", "daskdedup"], Path(scratch, "run"), "all.jsonl"
        took = timing.run([*command, "dedup", path, "--text", "text", "--out", run, *flags])
        timing.run([*command, "export", run, Path(scratch, out), "--rows", "all"])
        return took.seconds, [*map(orjson.loads, Path(scratch, out).read_bytes().splitlines())]


def show(first: str, second: str, lines: int = 12) -> None:
    """Print where two texts begin to differ."""
    changes = difflib.unified_diff(first.splitlines(), second.splitlines(), n=0, lineterm="")
    changed = [line for line in itertools.islice(changes, 2, None) if not line.startswith("@@")]
    for sign in "-+":
        own = [line for line in changed if line.startswith(sign)]
        print(*(f"  {line[:110]}" for line in own[:lines]), sep="\n")
        print(f"  {sign} ({len(own)} lines that the other lacks)")


def headers(options: argparse.Namespace):
    path = texts.long_documents(options.documents)
    documents = texts.read(path)
    matches = jaccard.earlier_matches(documents, NEARLY_SAME)
    pairs = [(row, match) for row, match in enumerate(matches) if match >= 0]
    dedup(texts.long_documents(10))  # Downloads the model and compiles, which is not timed.
    results = {}
    for name, flags in {"default": (), "--long head": ("--long", "head")}.items():
        seconds, rows = dedup(path, *flags)
        removed = sorted(
            (jaccard.similarity(documents[r["row"]], documents[r["duplicate_of"]]), r["row"])
            for r in rows
            if not r["keep"]
        )
        unrelated = sum(similarity < UNRELATED for similarity, _ in removed)
        found = sum(not (rows[row]["keep"] and rows[match]["keep"]) for row, match in pairs)
        results[name] = seconds, len(removed), unrelated, found
        for similarity, row in removed if options.show and not flags else ():
            match, score = rows[row]["duplicate_of"], rows[row]["score"]
            print(
                f"\n- row {row}, + its match {match}: Jaccard {similarity:.2f}, score {score:.3f}"
            )
            show(documents[row], documents[match])
    header = [f"{len(documents):,} documents", "Seconds", "Removed", f"Under {UNRELATED}"]
    lines = [(name, *figures) for name, figures in results.items()]
    print(timing.table([*header, f"Found of {len(pairs)} at {NEARLY_SAME}"], lines))
    (seconds, removals, unrelated, found), (head_seconds, *_) = results.values()
    yield goal(
        "share of removals that are unrelated", unrelated / max(removals, 1), 0.02, most=True
    )
    yield goal("share of near copies found", found / max(len(pairs), 1), 0.75)
    yield goal("time over that of --long head", seconds / head_seconds, 4, most=True)


def scripts(options: argparse.Namespace):
    path = texts.sentences(SENTENCES)
    script, text, english = (texts.read(path, name) for name in ("script", "text", "english"))
    lost = {}
    for name, flags in {"default": (), "--copies": ("--copies",)}.items():
        removed = [row for row in dedup(path, *flags)[1] if not row["keep"]]
        lost[name] = Counter(script[row["row"]] for row in removed)
        for row in removed if options.show else ():
            print(f"\n{name}: row {row['row']} and its match, score {row['score']:.3f}")
            for each in row["row"], row["duplicate_of"]:
                print(f"  {text[each]} ({english[each]})")
    lines = [(s, count, *(c[s] for c in lost.values())) for s, count in Counter(script).items()]
    print(timing.table(["Script", "Sentences", *(f"Lost, {name}" for name in lost)], lines))
    for name, counts in lost.items():
        yield goal(f"sentences lost, {name}", counts.total(), 0, most=True)


def plant(question: str, document: str, place: float) -> str:
    """The document with the question between two of its words, at that share of its length."""
    gaps = [0, *(gap.start() for gap in re.finditer(r"\s+", document)), len(document)]
    at = gaps[round(place * (len(gaps) - 1))]
    return f"{document[:at]} {question} {document[at:]}".strip()


def planted(options: argparse.Namespace):
    documents = texts.read(texts.long_documents(options.documents))
    # A question that shares a run of words with another would have two right answers.
    runs = {question: jaccard.grams(question, NGRAM) for question in texts.questions()}
    holders = Counter(run for own in runs.values() for run in own)
    questions = [q for q, own in runs.items() if all(holders[run] == 1 for run in own)]
    hosts = random.Random(0).sample(range(len(documents)), min(len(questions), len(documents)))
    ways = list(itertools.islice(itertools.cycle(itertools.product(EDITS, PLACES)), len(hosts)))
    for host, question, (edit, place) in zip(hosts, questions, ways, strict=False):
        documents[host] = plant(EDITS[edit](question), documents[host], PLACES[place])
    with tempfile.TemporaryDirectory() as scratch:
        train = texts.write(Path(scratch, "train.jsonl"), documents)
        test = texts.write(Path(scratch, "test.jsonl"), questions, "question")
        against = "--against", test, "--against-text", "question", "--against-ngram", NGRAM
        rows = dedup(train, "--copies", *against)[1]
    named = {row["row"]: row["reference_row"] for row in rows if row["reason"] == "reference"}
    right = Counter(way for n, way in enumerate(ways) if named.get(hosts[n]) == n)
    lines = [(e, *(f"{right[e, p]} of {ways.count((e, p))}" for p in PLACES)) for e in EDITS]
    print(timing.table(["Found, with the right question", *PLACES], lines))
    innocent = [
        row
        for row in named.keys() - set(hosts)
        if jaccard.grams(documents[row], NGRAM).isdisjoint(holders)
    ]
    yield goal("planted questions found", right.total(), len(hosts))
    yield goal("documents removed that hold no question", len(innocent), 0, most=True)


def main() -> None:
    parts = {part.__name__: part for part in (headers, scripts, planted)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--documents", type=int, default=2000)
    parser.add_argument("--show", action="store_true", help="print removals beside their matches")
    options = parser.parse_args()
    if not set(options.parts) <= set(parts):
        parser.error(f"choose from {', '.join(parts)}")
    met = [goal for name in options.parts for goal in parts[name](options)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
