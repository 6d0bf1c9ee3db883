import sys

import av
import numpy as np
import pytest
from clips import write_clip
from PIL import Image

from hstorch.errors import ImageError
from hstorch.images.collection import Collection, frames
from hstorch.images.decoding import decode
from hstorch.images.demo import photograph

RGB = np.asarray(photograph("astronaut").resize((96, 64)))
FRAMES = np.stack([np.roll(RGB, 3 * frame, 1) for frame in range(30)])


def frame_shown(item):
    return np.abs(FRAMES - decode(item).permute(1, 2, 0).numpy().astype(int)).mean((1, 2, 3)).argmin()


@pytest.mark.parametrize(
    ("name", "codec"),
    [*((f"a.{end}", "libx264") for end in ("mp4", "mkv", "avi", "ts", "h264")), ("a:b.mov", "mpeg4")],
)
def test_frames_come_in_any_order_with_their_times(tmp_path, name, codec):
    images = Collection.of(write_clip(tmp_path / name, FRAMES, codec, g="8", bf="2"))
    sources = images.sources(range(len(images)))
    assert images.names == [f"{name}#{frame}" for frame in range(30)] and {each.clip for each in sources} == {name}
    assert [each.time for each in sources] == pytest.approx(np.arange(30) / 10)
    order = [*range(30), *np.random.default_rng(0).permutation(30).tolist(), 7, 7]
    assert [frame_shown(images.items[frame]) for frame in order] == order


def test_every_nth_frame_keeps_its_number_in_a_result(tmp_path, rule_model):
    parses = rule_model.parse(frames(write_clip(tmp_path / "a.mp4", FRAMES), every=12))
    assert [(row["path"], row["time"]) for row in (each.row() for each in parses)] == [
        ("a.mp4#0", 0.0),
        ("a.mp4#12", 1.2),
        ("a.mp4#24", 2.4),
    ]


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_phones_video_comes_upright(tmp_path, quarters):
    stored = [np.ascontiguousarray(np.rot90(frame, -quarters)) for frame in FRAMES[:2]]
    assert frame_shown(Collection.of(write_clip(tmp_path / "a.mp4", stored, rotation=90 * quarters)).items[1]) == 1


def test_a_thermal_video_keeps_its_levels(tmp_path):
    deep = (29315 + FRAMES[:2].mean(3) * 4).astype(np.uint16)
    images = Collection.of(write_clip(tmp_path / "a.mkv", deep, "ffv1", "gray16le"))
    assert np.array_equal(images.items[1].read().samples[..., 0], deep[1])


def test_a_frame_that_is_cut_is_not_filled_in_from_the_one_before(tmp_path):
    path = write_clip(tmp_path / "a.avi", FRAMES[::8], "mpeg4")
    with av.open(path) as container:
        packet = list(container.demux())[2]
    path.write_bytes(path.read_bytes()[: packet.pos + packet.size // 2])
    images = Collection.of(path)
    assert frame_shown(images.items[1]) == 8 and len(images) > 2
    for frame in range(2, len(images)):
        with pytest.raises(ImageError, match="cut short"):
            images.read(frame, 8)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_the_rest_of_a_cut_video_gets_an_error_whatever_is_skipped(tmp_path, name):
    path = write_clip(tmp_path / name, FRAMES, g="1", container_options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    images = frames(path, every=100)
    assert len(images) == 2 and frame_shown(images.items[0]) == 0
    with pytest.raises(ImageError, match="cut short"):
        images.read(1, 8)


def test_a_video_that_is_not_read_says_why(tmp_path, monkeypatch):
    def cause(root, name):
        images = Collection.of(root)
        with pytest.raises(ImageError) as caught:
            images.read(images.names.index(name), 8)
        return str(caught.value)

    write_clip(tmp_path / "a.mp4", FRAMES[:2])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert "not a video" in cause(tmp_path, "list.mp4")
    Image.fromarray(RGB).save(tmp_path / "b.png")
    assert "among photos" in cause(tmp_path, "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "video extra" in cause(tmp_path / "a.mp4", "a.mp4")
