"""Models that need no download, and raw input for them."""

import json
import string
import threading
import zlib
from collections import Counter

import numpy as np
from PIL import Image

WIDTH, LIMIT = 16, 24


def hashed(texts):
    """A vector that follows from the text alone, of a length that is not 1."""
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return np.stack([np.random.default_rng(seed).normal(size=WIDTH) for seed in seeds])


class Counting:
    """`hashed`, counting how often it is shown each text."""

    def __init__(self):
        self.seen, self._lock = Counter(), threading.Lock()

    def __call__(self, texts):
        with self._lock:
            self.seen.update(texts)
        return hashed(texts)


def pixels(images):
    return np.stack([np.asarray(image.resize((4, 4))).reshape(-1) - 127.5 for image in images])


def sentences(count, seed=0):
    """Distinct texts of 1 to 5 short words, which the tiny text model reads whole."""
    random, found = np.random.default_rng(seed), {}
    while len(found) < count:
        words = random.choice(list(string.ascii_lowercase), (random.integers(1, 6), 4))
        found[" ".join(map("".join, words))] = None
    return list(found)


def prose(count, words=60, seed=0):
    """Texts that have no run of words in common."""
    letters = np.random.default_rng(seed).integers(97, 123, (count, words, 5), np.uint8)
    letters[:, :, -1] = ord(" ")
    return [text.tobytes().decode().strip() for text in letters]


def write_jsonl(path, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_images(root, seeds):
    """An image for each relative path; those with equal seeds are equal."""
    for name, seed in seeds.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((16, 16), Image.Resampling.NEAREST).save(root / name)
    return root


def save_text_model(folder, seed=0):
    """A random BERT with a token for each letter, which reads LIMIT tokens."""
    import torch
    import transformers

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    folder.mkdir(exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(tokens))
    torch.manual_seed(seed)
    config = transformers.BertConfig(vocab_size=len(tokens), max_position_embeddings=LIMIT, **_TINY)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer = transformers.BertTokenizer.from_pretrained(folder, model_max_length=LIMIT)
    tokenizer.save_pretrained(folder)
    return folder


def save_image_model(folder):
    """A random ViT classifier, whose file has no weights for the pooler."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ViTConfig(image_size=16, patch_size=8, **_TINY)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


_TINY = {
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": WIDTH,
    "initializer_range": 1.0,
}
