"""Clean a text corpus: filter it, drop copies, keep a test set out, drop paraphrases, and export.

python recipes/clean_corpus.py [CORPUS.jsonl TEST.jsonl] [--out runs/corpus]

Each record of the corpus has a "text", and each of the test set a "question". With neither file,
the corpus is docstrings of this machine's Python, and the test set is sentences from some of them.
The cheap steps come first, so that the neural model sees as few rows as possible.
"""

import argparse
import json
import re
import sysconfig
from itertools import islice
from pathlib import Path

import daskdedup

FEWEST_WORDS, NGRAM = 10, 13


def write_examples(folder: Path, rows: int) -> list[Path]:
    """Written once: a file written again is a changed input, and would be embedded again."""
    corpus, test = folder / f"docstrings-{rows}.jsonl", folder / f"questions-{rows}.jsonl"
    if not test.exists():
        modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        sources = (path.read_text(errors="replace") for path in modules)
        found = (text for source in sources for text in re.findall(r'(?s)"""(.*?)"""', source))
        texts = list(islice(found, rows))
        passages = [words[5:25] for words in map(str.split, texts) if len(words) > 60][::10]
        corpus.write_text("\n".join(json.dumps({"text": text}) for text in texts))
        test.write_text("\n".join(json.dumps({"question": " ".join(own)}) for own in passages))
    return [corpus, test]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("inputs", nargs="*", type=Path, metavar="CORPUS TEST")
    parser.add_argument("--out", type=Path, default=Path("runs/corpus"))
    parser.add_argument("--rows", type=int, default=3000, help="of the default corpus")
    options = parser.parse_args(arguments)
    if len(options.inputs) not in (0, 2):
        parser.error("give both CORPUS and TEST, or neither")
    options.out.mkdir(parents=True, exist_ok=True)
    corpus, test = options.inputs or write_examples(options.out, options.rows)

    run = (
        daskdedup.records(corpus)
        .assign(words=lambda table: [len((text or "").split()) for text in table["text"]])
        .filter(lambda table: table["words"] >= FEWEST_WORDS)
        .embed("minhash", text="text")
        .dedup(eps=0.2, keep="words:desc")
        .against(test, eps=0.2, text="question", ngram=NGRAM)
        .embed(text="text")
        .dedup(eps=0.05, keep="words:desc")
        .run(options.out / "run")
    )
    print(run)
    run.select().export(options.out / "clean.jsonl", dataset=True)
    run.select().export(options.out / "removed.csv", rows="removed")
    print(f"Wrote clean.jsonl, and removed.csv with the reason for each row, to {options.out}")


if __name__ == "__main__":
    main()
