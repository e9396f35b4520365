"""The original of a real photograph scores above each damaged copy."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from daskdedup.embedding.media.decoding import Decoder
from daskdedup.formats.images.borders import find_picture, small_grey
from daskdedup.formats.records import Way
from tests.media import encoded, photograph, tagged


def lettered(image, at, colour="white"):
    ImageDraw.Draw(image := image.copy()).text(at, "Sample", colour, ImageFont.load_default(40))
    return image


def captioned(image):
    return lettered(ImageOps.expand(image, (0, 70, 0, 0), "white"), (200, 10), "black")


COPIES = {
    "smaller": lambda image: image.reduce(2),
    "enlarged": lambda image: image.resize((1280, 854)),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "cropped": lambda image: ImageOps.crop(image, 20),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "letterboxed": lambda image: ImageOps.pad(image, (640, 640)),
    "framed": lambda image: ImageOps.expand(image, 30, "white"),
    "captioned": captioned,
    "watermarked": lambda image: lettered(image, (470, 370)),
}


@pytest.fixture(scope="module")
def photo():
    return photograph(0)


def score(image, quality=90, **options):
    return score_of(encoded(image, "JPEG", quality=quality, **options))


def score_of(data):
    return Decoder(Way(upright=True))(io.BytesIO(data), len(data), id)[1].fidelity


@pytest.mark.parametrize("kind", COPIES)
def test_the_original_scores_above_a_copy(kind, photo):
    assert score(photo) > score(COPIES[kind](photo))


def test_a_sites_webp_scores_below_the_original_even_when_saved_as_png():
    original = photograph(1)
    webp = encoded(original, "WEBP", quality=70)
    copies = webp, encoded(Image.open(io.BytesIO(webp)), compress_level=1)
    assert score(original) > max(map(score_of, copies))


def test_hard_compression_and_a_turning_tag_cost_something(photo):
    assert score(photo, 40) < score(photo.rotate(90, expand=True), exif=tagged(6)) < score(photo)


@pytest.mark.parametrize(
    ("change", "box"),
    [
        (lambda image: image, (0, 0, 256, 256)),
        (COPIES["letterboxed"], (0, 42, 256, 213)),
        (lambda image: captioned(ImageOps.flip(image)), (0, 36, 256, 256)),
    ],
)
def test_the_picture_is_found_inside_its_bars(change, box, photo):
    np.testing.assert_allclose(find_picture(np.asarray(small_grey(change(photo)))), box, atol=2)


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (3, 2), (300, 300)])
def test_a_blank_image_of_any_size_has_a_score(size):
    assert score(Image.new("RGB", size)) > 0
