"""Find copies with the four stages of datatrove's MinHash, and write the kept ids.

python peer_datatrove.py FOLDER KEPT.txt [--bands 4] [--band 12]

datatrove gives each task whole files, so FOLDER holds a JSON Lines file for each core. Its default
tokenizer is spaCy's. The one here is quicker, needs no download and gives the truth's words.
More bands add little: 12 of 16 values gain about 0.01 in F1, and take twice as long.
"""

import argparse
import os
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader
from datatrove.utils.text import TextNormConfig
from datatrove.utils.word_tokenizers import WordTokenizer
from jaccard import WORD

LETTERS = bytes(c if chr(c).isalnum() else 32 for c in range(256)).lower()
# The tokenizer does all of the normalising.
AS_IT_IS = TextNormConfig(
    lowercase=False,
    norm_whitespace=False,
    remove_punctuation=False,
    norm_unicode_diacritics=False,
    norm_numbers=False,
)
BUFFER = 10_000  # Lines read at once. The default is 5.


class Words(WordTokenizer):
    def word_tokenize(self, text: str) -> list[str]:
        if text.isascii():
            return text.encode().translate(LETTERS).decode().split()
        return WORD.findall(text.lower())

    sent_tokenize = span_tokenize = None


def main(options: argparse.Namespace) -> None:
    work, cores = options.output.parent, len(os.sched_getaffinity(0))
    signatures, pairs, clusters = (str(work / name) for name in ("signatures", "pairs", "clusters"))
    config = minhash.MinhashConfig(
        num_buckets=options.bands,
        hashes_per_bucket=options.band,
        norm_config=AS_IT_IS,
    )

    def write_ids(documents, rank: int, world_size: int) -> None:
        (work / f"{rank}.ids").write_text("".join(f"{document.id}\n" for document in documents))

    reader = JsonlReader(str(options.input), add_file_path=False)
    buckets = minhash.MinhashDedupBuckets(signatures, pairs, config=config, lines_to_buffer=BUFFER)
    stages = [
        (cores, reader, minhash.MinhashDedupSignature(signatures, config, Words())),
        (options.bands, buckets),
        (1, minhash.MinhashDedupCluster(pairs, clusters, config, lines_to_buffer=BUFFER)),
        (cores, reader, minhash.MinhashDedupFilter(clusters), write_ids),
    ]
    for stage, (tasks, *steps) in enumerate(stages):
        logs = str(work / f"logs-{stage}")
        LocalPipelineExecutor(steps, tasks, min(tasks, cores), logs, start_method="fork").run()
    options.output.write_text("".join((work / f"{rank}.ids").read_text() for rank in range(cores)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Find copies with datatrove.")
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path, help="its folder also gets the stages' files")
    parser.add_argument("--bands", type=int, default=4)
    parser.add_argument("--band", type=int, default=12, help="values in a band")
    main(parser.parse_args())
