"""Models of sentence-transformers and transformers, as encoders. Importing this imports torch."""

import contextlib
import copy
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

from daskdedup.embedding import card
from daskdedup.embedding.encoder import OWN_CODE, Encoder, first_field
from daskdedup.embedding.tokens import Ruler
from daskdedup.errors import InputError
from daskdedup.formats.images.decoding import visible

# Tokenizers with no limit report a huge one.
_NO_LIMIT = 10**9


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keep each worker from printing a bar and a table as it loads weights."""
    logging: Any = transformers.utils.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _placed(model: Any, device: str) -> Any:
    """Half precision is slow on a CPU, and coarse."""
    return (model.float() if device == "cpu" else model.to(device)).eval()


def sentence_model(name: str, revision: str | None, device: str) -> Encoder:
    """Load a model for text. A plain transformers model gives the mean of its tokens."""
    from sentence_transformers import SentenceTransformer

    with _quiet():
        model = SentenceTransformer(name, device=device, revision=revision, trust_remote_code=False)
        for part in filter(_may_lack_weights, _outermost(model)):
            # sentence-transformers keeps the library's report to itself, so it is asked again.
            _, report = type(part).from_pretrained(
                part.name_or_path, config=part.config, revision=revision, output_loading_info=True
            )
            _require_weights(name, report["missing_keys"])
    return sentence_encoder(_placed(model, device), device)


def _outermost(module: Any) -> list[Any]:
    """The models of transformers that a module is or holds."""
    if isinstance(module, transformers.PreTrainedModel):
        return [module]
    return [model for child in module.children() for model in _outermost(child)]


def _may_lack_weights(model: Any) -> bool:
    """transformers marks each parameter that it has loaded. The mark only saves a second load."""
    unmarked = (k for k, p in model.named_parameters() if not hasattr(p, "_is_hf_initialized"))
    return any(map(_is_used, unmarked))


def _is_used(key: str) -> bool:
    """A classifier's file often lacks the pooler, and no vector needs that or the mask token."""
    return "pooler" not in key and "mask_token" not in key


def _require_weights(name: str, missing: Iterable[str]) -> None:
    """transformers makes up random values for the weights that it does not find."""
    if lacking := sorted(filter(_is_used, missing)):
        raise InputError(
            f"the model {name} lacks weights, such as {lacking[0]}, so its vectors would be "
            f"random: check that its files are whole. {OWN_CODE}"
        )


def sentence_encoder(model: Any, device: str) -> Encoder:
    def encode(batch: list[Any]) -> Any:
        options = {"batch_size": len(batch), "show_progress_bar": False, "convert_to_tensor": True}
        try:
            return model.encode(batch, **options)
        except ValueError as error:
            raise InputError(f"the model cannot embed these items: {error!s:.300}") from None

    tokenizer, limit = getattr(model, "tokenizer", None), model.max_seq_length
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase) or not limit:
        return card.placed(Encoder(encode, first_field), device, model)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    # A tokenizer's first call sets its options, which two threads must not do at once.
    prompt = model.prompts.get(model.default_prompt_name) or ""
    measure = Ruler(copy.deepcopy(tokenizer), prompt, min(limit, _NO_LIMIT))
    measure(["a"])
    with contextlib.suppress(InputError):
        encode(["a"])
    encoder = Encoder(encode, first_field, measure, limit if limit < _NO_LIMIT else None)
    return card.placed(encoder, device, model)


def image_model(name: str, revision: str | None, device: str) -> Encoder:
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    library: Any = transformers
    with _quiet():
        try:
            processor = library.AutoImageProcessor.from_pretrained(name, **options)
        except OSError:
            raise InputError(
                f"the model {name} has no image processor: give a model for images"
            ) from None
    model, pooled = backbone(name, revision, device)
    encode = partial(_image_features, model, pooled)
    return card.placed(Encoder(encode, partial(_pixels, processor), shrinks=True), device)


def backbone(name: str, revision: str | None, device: str) -> tuple[Any, bool]:
    """A model for images, and whether it has weights for its pooler."""
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    library: Any = transformers
    with _quiet():
        model, report = library.AutoModel.from_pretrained(
            name, weights_only=True, output_loading_info=True, **options
        )
    _require_weights(name, missing := report["missing_keys"])
    pooled = not any("pooler" in key for key in missing)
    if getattr(model.config, "mask_ratio", 0):
        model.config.mask_ratio = 0.0
    return _placed(model, device), pooled


def _pixels(processor: Any, item: Any) -> Any:
    """Shrink an image as it is read, so that a batch of photographs stays small."""
    return processor(images=[visible(first_field(item))], return_tensors="pt")


def _image_features(model: Any, pooled: bool, batch: list[Any]) -> Any:
    if len({one["pixel_values"].shape for one in batch}) > 1:
        return torch.cat([_image_features(model, pooled, [one]) for one in batch])
    inputs = {key: torch.cat([one[key] for one in batch]).to(model.device) for key in batch[0]}
    inputs["pixel_values"] = inputs["pixel_values"].to(model.dtype)
    output = getattr(model, "get_image_features", model)(**inputs)
    if isinstance(output, torch.Tensor):
        return output
    if pooled and getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    hidden = output.last_hidden_state
    return hidden[:, 0] if hidden.ndim == 3 else hidden.flatten(2).mean(2)
