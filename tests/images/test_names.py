import pytest

from hstorch.images.names import PhotoNames, meant_by

NAMES = ["a.jpg", "A.jpg", "day/b.jpg", "night/b.jpg", "cafe\u0301.png", "clip.mp4#0", "clip.mp4#5"]


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("./A.jpg", ["A.jpg"]),
        ("C:\\kit\\Night\\B.JPG", ["night/b.jpg"]),
        ("b.jpg", ["day/b.jpg", "night/b.jpg"]),
        ("day/b", ["day/b.jpg"]),
        ("caf\u00e9", ["cafe\u0301.png"]),
        ("/mnt/kit/CLIP.mp4#5", ["clip.mp4#5"]),
        ("clip.mp4#6", []),
        ("", []),
    ],
)
def test_a_label_and_a_reference_find_the_same_photo(tmp_path, path, meant):
    (tmp_path / "kit").mkdir()
    assert PhotoNames(NAMES, str(tmp_path / "kit")).named_by(path) == meant == meant_by(path, NAMES)


def test_only_a_reference_may_have_moved_to_another_folder(tmp_path):
    assert PhotoNames(NAMES, str(tmp_path)).named_by("train/a.jpg") == []
    assert meant_by("train/a.jpg", NAMES) == ["a.jpg"] and meant_by("old/c.jpg", ["new/c.jpg"]) == ["new/c.jpg"]


def test_a_file_means_each_of_its_frames():
    assert meant_by("clip.mp4", NAMES) == ["clip.mp4#0", "clip.mp4#5"]
