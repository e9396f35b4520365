"""How an earlier run or store embedded its rows, which new rows must follow to be compared."""

import os
from dataclasses import dataclass

from daskdedup.embedding.models import MINHASH, is_named
from daskdedup.errors import InputError
from daskdedup.formats.records import Records, Way
from daskdedup.ingest.input import Recipe

_DEFAULT = Way("whole", (), upright=True)
_FRAMES = 8


@dataclass(frozen=True)
class Precedent:
    """The model, the way and the records of the run or store `name`. By default there is none."""

    name: str = ""
    model: str | None = None
    recorded: Way | None = _DEFAULT
    records: Records | None = None
    #: Whether the new rows will join its own, and so have the same columns.
    joined: bool = False

    @property
    def way(self) -> Way:
        """Release 0.1.0 recorded none."""
        return self.recorded or Way()

    @property
    def text(self) -> tuple[str, ...]:
        """The columns to embed, where no others are named."""
        return tuple(self.records.text) if self.records and self.joined else ()

    def model_for(self, modality: str | None) -> str | None:
        """Its model, if that can be loaded by name and takes such items."""
        pictures = self.records and self.records.content and not self.records.text
        other = self.records is not None and bool(pictures) != (modality == "image")
        return self.model if is_named(self.model) and not other else None

    def has_model(self, name: str | None, weights: str | None) -> bool:
        """Whether that is its model. Release 0.1.0, and a function, leave only a name to go by."""
        if weights and self.way.weights:
            return weights == self.way.weights
        return _unpinned(name) == _unpinned(self.model)

    def require_model_of(self, other: "Precedent", called: str) -> None:
        """Refuse to compare its vectors with those of `other`, unless one model made both."""
        if self.has_model(other.model, other.way.weights):
            return
        unlike = f"{self.name} was embedded with {self.model}, and {called} with {other.model}"
        if self.model == other.model:
            unlike = (
                f"{self.name} and {called} were embedded with {self.model}, whose weights or "
                "settings changed in between"
            )
        pinned = f"{_unpinned(self.model)}@{self.way.commit}"
        raise InputError(
            f"{unlike}: their vectors cannot be compared, so embed both with one model"
            + f" (the first had {pinned})" * bool(self.way.commit)
        )

    def way_for(self, recipe: Recipe, text: tuple[str, ...], tokenised: bool) -> Way:
        """The way for a recipe that embeds those columns. What it asks for must agree."""
        own = self.way
        if self.name and tokenised and recipe.long not in (None, own.long):
            raise self._refusal("long", recipe.long, own.long)
        if self.joined and recipe.roles is not None and set(recipe.roles) != set(own.roles or ()):
            raise self._refusal("roles", ",".join(recipe.roles), ",".join(own.roles or ["default"]))
        alike = self.joined or (self.records is not None and tuple(self.records.text) == text)
        roles = recipe.roles or (own.roles if alike else ())
        return Way(recipe.long or own.long, roles)

    def way_of_pictures(self, recipe: Recipe, clips: bool) -> Way:
        """The way for a recipe that embeds images, or clips."""
        own = self.way
        if recipe.frames and not clips:
            raise InputError("frames (--frames) is for video, and the input has none: leave it out")
        if self.name and own.frames and recipe.frames not in (None, own.frames):
            raise self._refusal("frames", str(recipe.frames), str(own.frames))
        frames = recipe.frames or own.frames or _FRAMES
        return Way(upright=own.upright or clips, frames=frames if clips else None)

    def _refusal(self, keyword: str, asked: str | None, own: str) -> InputError:
        return InputError(
            f'{keyword} is "{asked}", and {self.name} was embedded with "{own}": '
            "leave it out, so that the vectors can be compared"
        )

    def doubts(self, way: Way | None, truncated: int) -> list[str]:
        """A warning if vectors that exist already read long texts in another way than its own."""
        long = (way or Way()).long
        if not truncated or long == self.way.long or self.model in (None, MINHASH):
            return []
        return [
            f'{self.name} was embedded with long="{self.way.long}", and the input with "{long}", '
            "so their long texts do not match even where they are equal: embed both in one way"
        ]


def _unpinned(name: str | None) -> str | None:
    """A model's name on the Hub without its revision. A folder's name may hold an @."""
    return name.partition("@")[0] if name and not os.path.isabs(name) else name
