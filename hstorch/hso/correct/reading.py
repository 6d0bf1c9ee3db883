"""The photos of a correction."""

from collections.abc import Iterator

from hstorch.hso.learnt import LearntScene
from hstorch.images.collection import Collection, Source
from hstorch.images.decoding import Photo
from hstorch.images.names import without_folders
from hstorch.pipeline import Job


def read_photos(model: LearntScene, images: Collection, job: Job) -> Iterator[tuple[int, str, Photo]]:
    """The number of each that can be read, a name that the model may keep, and the photo."""
    names = without_folders(images.names)

    def kept(sources: list[Source], photos: list[Photo]) -> list[tuple[int, str, Photo]]:
        return [(each.index, names[each.index], photo) for each, photo in zip(sources, photos, strict=True)]

    for batch in job.read("Reading", images.sources(range(len(images))), model.extractor, model.device, kept):
        yield from batch
