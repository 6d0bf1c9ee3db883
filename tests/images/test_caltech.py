import pytest

from hstorch.errors import ImageError
from hstorch.images.caltech import caltech101


def test_stray_files_are_neither_images_nor_categories(tmp_path):
    top = tmp_path / "caltech101" / "101_ObjectCategories"
    top.mkdir(parents=True)
    with pytest.raises(ImageError, match="holds no images"):
        caltech101(tmp_path, [], None, 0, download=False)
    images = ["cup/image_0001.jpg", "cup/image_0003.jpg", "watch/image_0001.jpg"]
    strays = [".DS_Store", "notes.txt", "cup/.DS_Store", "cup/Thumbs.db", "cup/._image_0001.jpg", "@eaDir/a/b.jpg"]
    for name in (*images, *strays, "watch/image_0001 copy.jpg", ".Trash/image_0001.jpg"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    assert caltech101(tmp_path, [], None, 0, download=False).names == images
    assert caltech101(tmp_path, ["cup"], 1, 1, download=False).names == ["cup/image_0003.jpg"]
