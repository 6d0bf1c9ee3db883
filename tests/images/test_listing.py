import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from hstorch.cli.inputs import open_images
from hstorch.cli.options import FolderData
from hstorch.cli.processes import processes
from hstorch.errors import ImageError, SettingError
from hstorch.images.caltech import caltech101
from hstorch.images.collection import Collection, frames, sources_of
from hstorch.images.listing import OUTPUT_MARK, list_images


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_clutter_is_passed_over_even_under_a_dot_folder(tmp_path):
    root, photos = tmp_path / ".cache" / "x", ["B.JPG", "a b/c,d.jpeg", "a.png", "写真/é.webp"]
    touch(root, *photos, "._a.png", ".DS_Store", "Thumbs.db", "notes.txt", ".git/a.png", "@eaDir/a.png/thumb.jpg")
    os.mkfifo(root / "pipe.jpg")
    assert list(list_images(root)) == photos


def test_a_photo_under_another_ending_gets_an_error(tmp_path):
    for name in ("a.png", "b.jpg_large", "frame_1"):
        Image.new("L", (8, 8)).save(tmp_path / name, "png")
    images = Collection.of(tmp_path)
    assert images.names == ["a.png", "b.jpg_large", "frame_1"] and Collection.of(tmp_path / "frame_1").read(0, 8)
    with pytest.raises(ImageError, match="rename it"):
        images.read(2, 8)


@pytest.mark.parametrize("name", ["scan.PDF", "scan", "scan.pdf.1", "scan.xps"])
def test_a_document_gets_an_error_in_place_of_a_result_and_does_not_stop_learning(tmp_path, name):
    Image.new("L", (8, 8)).save(tmp_path / name, "pdf")
    with pytest.raises(ImageError, match=f"only documents such as {name}"):
        Collection.of(tmp_path)
    Image.new("L", (8, 8)).save(tmp_path / "z.png")
    assert Collection.of(tmp_path).names == Collection.of(frames(tmp_path)).names == ["z.png"]
    for images in (tmp_path, frames(tmp_path), tmp_path / name, Collection.of([tmp_path / name])):
        with pytest.raises(ImageError, match="documents are not read; export"):
            sources_of(images)[0].read(8)
    with pytest.raises(SettingError, match="has none"):
        frames(tmp_path, every=2)


@pytest.mark.parametrize(("unseen", "names"), [(True, ["a.png", "sheet.pdf"]), (False, ["a.png"])])
def test_only_the_training_command_passes_over_a_document_and_says_so(tmp_path, capsys, unseen, names):
    touch(tmp_path, "a.png", "sheet.pdf")
    with processes("cpu") as group:
        assert open_images(FolderData(root=str(tmp_path)), "hso", unseen, group).names == names
    assert ("sheet.pdf" in capsys.readouterr().err) != unseen


def test_our_own_output_is_not_read_back(tmp_path):
    touch(tmp_path, "a.jpg", f"out/images/{OUTPUT_MARK}", "out/images/a.jpg", "out/images/more/b.jpg")
    assert list(list_images(tmp_path)) == ["a.jpg"]
    with pytest.raises(ImageError, match="hstorch wrote"):
        list_images(tmp_path / "out/images")


def test_links_are_followed_and_no_folder_is_listed_twice(tmp_path):
    touch(tmp_path, "root/m/1.jpg", "root/n/2.jpg", "elsewhere/3.jpg", "private/4.jpg")
    links = {
        "a": "m",
        "m/n": "../n",
        "n/m": "../m",
        "up": "..",
        "self": "self",
        "far": "../elsewhere",
        "5.jpg": "m/1.jpg",
    }
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    assert list(list_images(tmp_path / "root")) == ["5.jpg", "far/3.jpg", "m/1.jpg", "n/2.jpg"]


def test_a_broken_link_and_a_closed_folder_are_listed_so_that_they_get_an_error(tmp_path, monkeypatch):
    touch(tmp_path, "closed/1.jpg")
    (tmp_path / "gone.jpg").symlink_to("nowhere.jpg")
    scandir = os.scandir

    def guarded(folder):  # modes don't stop root, who runs some CI
        if folder == tmp_path / "closed":
            raise PermissionError
        return scandir(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        images = Collection.of(tmp_path)
    assert images.names == ["closed", "gone.jpg"]
    for index in range(2):
        with pytest.raises(ImageError):
            images.read(index, 32)


@pytest.mark.parametrize(("name", "cause"), [(".", "no images"), ("absent", "does not exist")])
def test_a_root_without_images_says_so(tmp_path, name, cause):
    with pytest.raises(ImageError, match=cause):
        list_images(tmp_path / name)


def test_every_kind_of_collection_gives_the_same_photos():
    batch = torch.randint(256, (2, 3, 20, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    arrays = batch.permute(0, 2, 3, 1).numpy()
    for images in (batch, arrays, list(batch), map(Image.fromarray, arrays), TensorDataset(batch, torch.arange(2))):
        collection = Collection.of(images)
        assert collection.names == ["0", "1"]
        assert torch.equal(collection.subset([1]).read(0, 32).pixels, batch[1])
    assert len(Collection.of(np.asarray(arrays[0]))) == 1


def test_the_fingerprint_follows_a_file(tmp_path):
    touch(tmp_path, "a.jpg")
    collections = Collection.of(tmp_path), Collection.of([str(tmp_path / "a.jpg")])
    before = [each.fingerprint() for each in collections]
    (tmp_path / "a.jpg").write_bytes(b"longer")
    assert all(each.fingerprint() != old for each, old in zip(collections, before, strict=True))


def test_caltech_takes_a_count_of_each_category(tmp_path):
    with pytest.raises(ImageError, match=r"data\.download"):
        caltech101(tmp_path, [], 2, 0, download=False)
    assert not os.listdir(tmp_path)
    categories = ("BACKGROUND_Google", "Faces", "airplanes", "watch")
    top = tmp_path / "caltech101" / "101_ObjectCategories"
    touch(top, *(f"{category}/image_{number:04}.jpg" for category in categories for number in range(1, 5)))
    images = caltech101(tmp_path, ["watch", "Faces"], 2, 1, download=False)
    assert images.names == [f"{category}/image_000{number}.jpg" for category in ("Faces", "watch") for number in (2, 3)]
    assert images.items == [top / name for name in images.names]
    assert len(caltech101(tmp_path, [], None, 0, download=False)) == 12
    with pytest.raises(SettingError, match="did you mean Faces"):
        caltech101(tmp_path, ["faces"], 2, 0, download=False)
