import os
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import daskdedup
from daskdedup.errors import InputError
from daskdedup.training import ImageFolder, make_image_loader
from tests.formats.images.test_listing import by_torchvisions_rules
from tests.media import encoded, picture, write_tar

SIZES = {"ant": 4, "big_cat": 1, "dog": 6}


@pytest.fixture
def root(tmp_path):
    """Each image's grey level is its row in its split."""
    for split in "train", "val":
        names = [f"{name}/{name}_{n}.png" for name, size in SIZES.items() for n in range(size)]
        for row, name in enumerate(names):
            (tmp_path / "full/v1" / split / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (3, 2), row).save(tmp_path / "full/v1" / split / name)
    return tmp_path / "full/v1"


def level(image):
    return image.getpixel((0, 0))[0]


def test_it_has_torchvisions_attributes(root):
    dataset = ImageFolder(root / "train")
    classes, samples = by_torchvisions_rules(root / "train")
    assert (dataset.classes, dataset.class_to_idx["dog"]) == (classes, 2)
    assert dataset.samples == dataset.imgs == samples
    assert dataset.samples[-3:] == samples[-3:]
    assert (dataset.targets.dtype, dataset.targets.tolist()) == (np.int64, [s[1] for s in samples])
    assert [rows.tolist() for rows in dataset.target_indices[:2]] == [[0, 1, 2, 3], [4]]
    assert dataset.ids[4] == "big_cat/big_cat_0.png"
    image, label = dataset[torch.tensor(4)]
    assert (image.mode, image.size, label, type(label)) == ("RGB", (3, 2), 1, int)


def test_transforms_and_a_loader_apply_and_survive_pickling(root, tmp_path):
    dataset = ImageFolder(root, level, str, split="val", cache=tmp_path / "cache")
    assert list(pickle.loads(pickle.dumps(dataset)))[3:6] == [(3, "0"), (4, "1"), (5, "2")]
    assert ImageFolder(root, loader=str, split="val")[0] == (f"{root}/val/ant/ant_0.png", 0)


def test_a_subset_keeps_the_labels_of_the_whole_folder(root, tmp_path):
    names = ["dog_5.png", "ant/ant_1.png", "dog_0.png"]
    (tmp_path / "subset.txt").write_text("\n".join(names))
    for subset in tmp_path / "subset.txt", names:
        dataset = ImageFolder(root / "train", level, subset=subset)
        assert list(dataset) == [(10, 2), (1, 0), (5, 2)]
        assert [rows.tolist() for rows in dataset.target_indices] == [[1], [], [0, 2]]
        assert (dataset.ids[0], dataset.classes) == ("dog/dog_5.png", list(SIZES))


def test_a_selection_and_its_export_give_the_kept_images_until_the_folder_changes(
    root, tmp_path, client
):
    folder = ImageFolder(root / "train")
    vectors = np.eye(11, dtype=np.float32)[[0, 0, 2, 2, 4, 5, 6, 6, 6, 9, 0]]
    pipeline = daskdedup.read(vectors, ids=folder.ids.tolist()).dedup(keep="first")
    kept = pipeline.run(tmp_path / "run", client=client, progress=False).select()
    kept.export(tmp_path / "kept.txt")
    assert list(kept.stream(folder)) == [0, 2, 4, 5, 6, 9]
    for subset in kept, tmp_path / "kept.txt":
        dataset = ImageFolder(root, level, split="train", subset=subset)
        assert [image for image, _ in dataset] == [0, 2, 4, 5, 6, 9]
        assert dataset.ids.tolist() == (tmp_path / "kept.txt").read_text().split()
    (root / "train/ant/ant_0.png").rename(root / "train/dog/ant_0.png")
    with pytest.raises(InputError, match=r"1 missing \(such as 'ant/ant_0.png'\) and 1 new"):
        kept.stream(ImageFolder(root / "train"))


def test_a_split_whose_labels_differ_from_those_of_train_warns(root):
    shutil.rmtree(root / "val/big_cat")
    with pytest.warns(UserWarning, match=r"such as \['big_cat'\], so their labels disagree"):
        ImageFolder(root, split="val")


def test_training_shuffles_each_epoch_over_the_ranks(root):
    options = {"transform": level, "drop_last": True, "num_replicas": 2}
    loaders = [make_image_loader(root, 3, rank=rank, **options)[1] for rank in range(2)]
    first, second = (
        [row for loader in loaders for rows, _ in loader for row in rows.tolist()] for _ in range(2)
    )
    assert set(first) == set(second) == set(range(11))
    assert first != second


def test_validation_neither_shuffles_nor_drops_nor_repeats(root):
    for rank in range(2):
        dataset, loader, sampler = make_image_loader(
            root, 4, train=False, drop_last=True, num_replicas=2, rank=rank, num_workers=rank
        )
        images = torch.cat([images for images, _ in loader])
        assert (dataset.root, images.shape[1:]) == (f"{root}/val", (3, 2, 3))
        rows = (images[:, 0, 0, 0] * 255).round().tolist()
        assert rows == list(sampler) == list(range(rank, 11, 2))


def test_a_loader_of_the_users_reads_the_images(root):
    def first(loader):
        return next(iter(make_image_loader(root, 2, train=False, loader=loader)[1]))[0]

    grey = first(lambda path: Image.open(path).copy())
    torch.testing.assert_close(grey, torch.arange(2).view(2, 1, 1, 1).expand(2, 1, 2, 3) / 255)
    assert list(first(os.path.basename)) == ["ant_0.png", "ant_1.png"]


def test_an_archive_is_staged_where_there_is_scratch_and_else_the_tree_is_read(
    root, tmp_path, monkeypatch
):
    archive = shutil.make_archive(tmp_path / "data", "gztar", tmp_path, "full")
    for name in "SLURM_TMPDIR", "SLURM_JOB_ID", "SLURM_JOBID":
        monkeypatch.delenv(name, raising=False)
    assert make_image_loader(root, 4, archive=archive)[0].root == f"{root}/train"
    for options in {}, {"subfolder": "full/v1"}:
        options.update(archive=archive, scratch=tmp_path / "local", subset=["dog_1.png"])
        dataset = make_image_loader(None, 4, transform=level, **options)[0]
        assert (dataset.root, list(dataset)) == (f"{tmp_path}/local/full/v1/train", [(6, 2)])
    with pytest.raises(InputError, match="no folder 'test' was found"):
        make_image_loader(None, 4, split="test", archive=archive, scratch=tmp_path / "local")
    with pytest.raises(InputError, match="no tree to read"):
        make_image_loader(None, 4, archive=archive)


@pytest.mark.parametrize(("inside", "classes"), [("", 1), ("photos/", 1), ("photos/{}/", 2)])
def test_the_advice_for_an_archive_with_no_splits_works(inside, classes, tmp_path):
    files = {f"{inside.format(n)}{n}.png": encoded(picture(n)) for n in range(2)}
    staged = {"archive": write_tar(tmp_path / "photos.tar", files), "scratch": tmp_path / "disk"}
    with pytest.raises(InputError, match="has no splits, give split=") as error:
        make_image_loader(None, 2, **staged)
    split = str(error.value).rpartition("=")[2].strip("'")
    dataset, loader, _ = make_image_loader(None, 2, split=split, num_workers=0, **staged)
    assert (len(dataset.classes), len(next(iter(loader))[0])) == (classes, 2)


def test_bad_arguments_are_named(root):
    with pytest.raises(
        InputError, match=r"no folder 'test': .*\['train', 'val'\], or split=\"\.\""
    ):
        ImageFolder(root, split="test")
    with pytest.raises(InputError, match="subset is a list that holds no names"):
        ImageFolder(root / "val", subset=[1, 2])
    with pytest.raises(InputError, match="also give archive="):
        make_image_loader(root, 4, scratch=root)


def test_a_subset_can_name_a_file_whose_name_is_not_utf8(tmp_path):
    names = ["a/1.png", os.fsdecode(b"a/caf\xe9.png")]
    (tmp_path / "a").mkdir()
    for name in names:
        (tmp_path / name).touch()
    assert ImageFolder(tmp_path, subset=names[1:]).samples == [(str(tmp_path / names[1]), 0)]
