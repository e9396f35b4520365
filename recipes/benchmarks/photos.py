"""Real photographs from scikit-image, scikit-learn and Debian's wallpapers, and copies of them.

Nothing here looks at what any method removes: fixed rules and seeds choose every picture.
"""

import importlib.util
import io
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import corpora
import numpy as np
import texts
from PIL import Image, ImageDraw, ImageFont, ImageOps

# The photographs in each package. Its drawings and patterns are left out.
SHIPPED = {
    "skimage/data": "astronaut.png camera.png chelsea.png coffee.png coins.png ihc.png "
    "hubble_deep_field.jpg motorcycle_left.png retina.jpg rocket.jpg",
    "sklearn/datasets/images": "china.jpg flower.jpg",
}
WALLPAPERS = {
    "lomiri-wallpapers-16.04": r"/(?!umang|analogpattern)[^/]*_by_[^/]*\.jpg$",
    "lomiri-wallpapers-20.04": r"/Kleiber[^/]*\.jpg$",
    "mate-backgrounds": r"/nature/[^/]*\.jpg$",
    "plasma-workspace-wallpapers": "/(Autumn|BytheWater|ColdRipple|ColorfulCups|DarkestHour|"
    r"EveningGlow|FallenLeaf|Grey|Kite|OneStandsOut|Path|summer_1am)/.*/2560x1600\.jpg$",
}
SIDE = 640  # The longer side of an original, as on the web.
TILES = 4, 3  # A wallpaper is also cut into that many pictures, which do not overlap.
# A tile whose grey levels deviate by less than this is sky or blur, and no picture.
LEAST_CONTRAST = 20
ORIGINAL, EQUALS = "original", ("mirrored", "rotated")
KINDS = (
    *("resized", "recompressed", "cropped", "mirrored", "greyscale"),
    *("watermarked", "captioned", "letterboxed", "rotated"),
)
WORDS = "Sunday walk", "when the light is right", "(c) Example Stock", "sample 2041", "No. 7 of 12"


def photographs() -> Iterator[Image.Image]:
    for folder, names in SHIPPED.items():
        package, _, inside = folder.partition("/")
        root = Path(importlib.util.find_spec(package).origin).parent / inside
        yield from (Image.open(root / name).convert("RGB") for name in names.split())
    for package, pattern in WALLPAPERS.items():
        for _, data in sorted(texts.package_files(package, pattern)):
            yield ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def tiles(photo: Image.Image) -> Iterator[Image.Image]:
    width, height = photo.width // TILES[0], photo.height // TILES[1]
    for column, row in np.ndindex(TILES) if width >= SIDE // 2 else ():
        tile = photo.crop((column * width, row * height, (column + 1) * width, (row + 1) * height))
        if np.asarray(tile.convert("L").reduce(8)).std() >= LEAST_CONTRAST:
            yield tile


def jpeg(image: Image.Image, quality: int = 90, **options: object) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=quality, **options)
    return file.getvalue()


def lettered(image: Image.Image, at: tuple, size: float, fill: tuple, text: str) -> Image.Image:
    """The image with text centred on a point, which is given as shares of its sides."""
    layer = Image.new("RGBA", image.size, (*fill[:3], 0))
    font = ImageFont.load_default(max(10, round(size * image.width)))
    place = at[0] * image.width, at[1] * image.height
    ImageDraw.Draw(layer).text(place, text, fill, font, "mm")
    return Image.alpha_composite(image.convert("RGBA"), layer).convert("RGB")


def copy(image: Image.Image, kind: str, choose: random.Random) -> bytes:
    """A copy of that kind. Its strength, place and colour vary."""
    (width, height), text = image.size, choose.choice(WORDS)
    colour, ink = choose.choice([("white", (0, 0, 0, 255)), ("black", (255, 255, 255, 255))])
    if kind == "resized":
        scale = choose.choice([0.33, 0.5, 0.5, 0.75, 1.5])
        return jpeg(image.resize((round(width * scale), round(height * scale))))
    if kind == "recompressed":
        return jpeg(image, choose.choice([20, 30, 45, 60]))
    if kind == "cropped":  # To 80% of each side.
        left, top = (choose.uniform(0, 0.2) * side for side in image.size)
        return jpeg(image.crop((left, top, left + 0.8 * width, top + 0.8 * height)))
    if kind == "mirrored":
        return jpeg(ImageOps.mirror(image))
    if kind == "greyscale":
        return jpeg(image.convert("L"))
    if kind == "watermarked":
        at, size = choose.choice([((0.5, 0.5), 0.09), ((0.75, 0.92), 0.04)])
        return jpeg(lettered(image, at, size, (255, 255, 255, choose.choice([110, 200])), text))
    if kind == "captioned":  # In a bar that is added above or below, or laid over the picture.
        bar, above, added = round(0.16 * height), choose.random() < 0.5, choose.random() < 0.67
        canvas = Image.new("RGB", (width, height + bar * added), colour)
        shown = image if added else image.crop((0, bar * above, width, height - bar * (not above)))
        canvas.paste(shown, (0, bar * above))
        middle = bar / 2 / canvas.height
        return jpeg(lettered(canvas, (0.5, middle if above else 1 - middle), 0.06, ink, text))
    if kind == "letterboxed":
        side = max(image.size)
        size = (side * 16 // 9, side) if abs(width - height) < side / 10 else (side, side)
        return jpeg(ImageOps.pad(image, size, color=colour))
    exif = Image.Exif()
    exif[274], turn = choose.choice([(6, 90), (8, 270), (3, 180)])
    return jpeg(image.rotate(turn, expand=True), exif=exif)


def _folder(name: str, files: Iterator[tuple[str, bytes]]) -> Path:
    folder = corpora.cache() / name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (built := Path(scratch, name)).mkdir()
            for file, data in files:
                (built / file).write_bytes(data)
            built.rename(folder)
    return folder


def _small(image: Image.Image) -> Image.Image:
    image.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS)
    return image


def with_copies(seed: int = 0) -> Path:
    """Each photograph with nine copies, named ORDER-PHOTO-KIND.jpg. The order is random."""

    def files() -> Iterator[tuple[str, bytes]]:
        choose = random.Random(seed)
        for number, photo in enumerate(map(_small, photographs())):
            original = jpeg(photo)
            decoded = Image.open(io.BytesIO(original))
            for kind in (ORIGINAL, *KINDS):
                data = original if kind == ORIGINAL else copy(decoded, kind, choose)
                yield f"{choose.randrange(10**6):06}-{number}-{kind}.jpg", data

    return _folder(f"photo-copies-{seed}", files())


def unrelated() -> Path:
    """Pictures of which none is a copy: each photograph's tiles, or itself if it is small."""

    def files() -> Iterator[tuple[str, bytes]]:
        for number, photo in enumerate(photographs()):
            for at, tile in enumerate(list(tiles(photo)) or [photo]):
                yield f"{number}-{at}.jpg", jpeg(_small(tile))

    return _folder("photo-tiles", files())
