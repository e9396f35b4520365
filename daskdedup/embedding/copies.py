"""What `--copies` stands for, by what is embedded."""

from typing import NamedTuple

from daskdedup.embedding.models import IMAGE_COPIES, MINHASH


class Copies(NamedTuple):
    model: str
    eps: float
    keep: str


# A mean over frames brings different clips closer than different images are, and copies too.
COPIES = {
    "text": Copies(MINHASH, 0.2, "first"),
    "image": Copies(IMAGE_COPIES, 0.2, "fidelity:desc"),
    "video": Copies(IMAGE_COPIES, 0.1, "fidelity:desc"),
}
