import io
import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

from hstorch.errors import ImageError
from hstorch.images.collection import Collection, sources_of
from hstorch.sklearn import RuleEmbedder

BATCH = torch.randint(256, (5, 3, 20, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
LABELLED = TensorDataset(BATCH, torch.arange(5))


def read(images):
    return torch.stack([source.read(32).pixels for source in sources_of(images)])


def encoded(image):
    Image.fromarray(image.permute(1, 2, 0).numpy()).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(LABELLED, 3),
        DataLoader(LABELLED, None),
        DataLoader(BATCH, 2),
        DataLoader([{"image": image, "label": "a"} for image in BATCH], 3),
        DataLoader(TensorDataset(BATCH, BATCH[:, 0]), 2, collate_fn=list),
        DataLoader(LABELLED, 3, collate_fn=lambda samples: tuple(zip(*samples, strict=True))),
        DataLoader(BATCH, 3, collate_fn=list),
        DataLoader(list(map(encoded, BATCH)), 2),
        DataLoader([(encoded(image), "a") for image in BATCH], 2),
        BATCH.split(2),
        [list(BATCH[:3]), tuple(BATCH[3:])],
        [((BATCH[0], BATCH[1]), ("a", "b")), [(BATCH[2], 1), (BATCH[3], 1), (BATCH[4], 1)]],
        tqdm(DataLoader(LABELLED, 2), disable=True),
    ],
)
def test_batches_give_each_of_their_images(loader):
    assert torch.equal(read(loader), BATCH)
    assert [source.name for source in sources_of(loader)] == list("01234")


def test_paths_in_batches_are_all_read_and_one_that_is_written_again_is_refused(tmp_path):
    def camera(names):
        for name, image in zip(names, BATCH, strict=True):
            (tmp_path / name).write_bytes(encoded(image))
            os.utime(tmp_path / name, (0, int(image.sum())))  # as if time had passed
            yield str(tmp_path / name)

    paths = list(camera([f"{number}.png" for number in range(5)]))
    for images in (iter(DataLoader(paths, 2)), [(path, "cat") for path in paths]):
        assert torch.equal(read(images), BATCH)
    assert torch.equal(read(camera(["a.png"] * 5)), BATCH)
    with pytest.raises(ImageError, match="written again"):
        Collection.of(camera(["a.png"] * 5))


def test_a_loaders_three_grey_images_are_not_one_in_colour():
    for images in (BATCH[:, 0], TensorDataset(BATCH[:, 0], torch.arange(5))):
        assert torch.equal(read(tqdm(DataLoader(images, 3), disable=True))[:, 2], BATCH[:, 0])


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, lambda data: np.frombuffer(data, np.uint8)])
def test_a_files_bytes_are_an_image(wrap):
    assert torch.equal(read(wrap(encoded(BATCH[0]))), BATCH[:1])
    assert torch.equal(read([wrap(encoded(image)) for image in BATCH]), BATCH)


@pytest.mark.parametrize("shape", [(3, 40, 50), (4, 40, 50), (50, 784)])
def test_what_could_be_a_batch_never_gives_one_row(rule_model, shape):
    embedder = RuleEmbedder("tree", features="sift")
    embedder.model_ = rule_model
    for call in (rule_model, rule_model.index, embedder.transform, embedder.fit):
        with pytest.raises(ImageError, match="one image or a batch"):
            call(np.zeros(shape, np.uint8))
    assert len(rule_model([np.zeros(shape, np.uint8)])) == len(rule_model(np.zeros((40, 50, 3), np.uint8))) == 1
