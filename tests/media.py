"""Small pictures and clips, and the containers in which people keep them."""

import io
import json
import tarfile
import threading

import numpy as np
from PIL import Image

from tests.models import pixels


def picture(seed, size=(32, 24)):
    noise = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.NEAREST)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photograph(number):
    """One of scikit-learn's two."""
    from sklearn.datasets import load_sample_images

    return Image.fromarray(load_sample_images().images[number])


def tagged(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def write_files(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def write_tar(path, files):
    """A dict is written as JSON."""
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in files.items():
            data = json.dumps(data).encode() if isinstance(data, dict) else data
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def clip(frames, form="mp4", codec="libx264", rotation=0, muxing=None, **options):
    import av

    file, (width, height) = io.BytesIO(), frames[0].size
    with av.open(file, "w", form, container_options=muxing or {}) as container:
        stream = container.add_stream(codec, 25, options, width=width, height=height)
        stream.thread_count = 1
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return file.getvalue()


class CountingPixels:
    """`pixels`, counting the images that it is shown."""

    def __init__(self):
        self.count, self._lock = 0, threading.Lock()

    def __call__(self, images):
        with self._lock:
            self.count += len(images)
        return pixels(images)
