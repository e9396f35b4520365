"""What `--copies` stands for, by what is embedded."""

from typing import NamedTuple

from daskdedup.embedding.models import IMAGE_COPIES, MINHASH
from daskdedup.results.manifest import Origin


class Copies(NamedTuple):
    model: str
    eps: float
    keep: str


# A mean over frames brings different clips closer than different images are, and copies too.
COPIES = {
    "text": Copies(MINHASH, 0.2, "first"),
    "image": Copies(IMAGE_COPIES, 0.08, "fidelity:desc"),
    "video": Copies(IMAGE_COPIES, 0.04, "fidelity:desc"),
}


def advice(source: Origin) -> str:
    """A last paragraph for the summary of a run whose model may miss copies of its images."""
    records = source.records
    if not records or not records.content or records.text or source.model == IMAGE_COPIES:
        return ""
    return (
        "\n\nCropped, grey or captioned copies can lie outside this eps. --copies finds those, "
        "is quicker, and keeps the best of each."
    )
