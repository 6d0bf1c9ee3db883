import sys
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from clips import write_clip
from PIL import Image

from hstorch.errors import ImageError
from hstorch.features.sift import Sift
from hstorch.images import video
from hstorch.images.collection import Collection, frames, sources_of
from hstorch.images.decoding import decode
from hstorch.images.demo import photograph
from hstorch.pipeline import Job
from hstorch.runtime.arrays import CPU
from hstorch.settings.features import FeatureSettings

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


def write_anamorphic(path, aspect, quarters=0, mirrored=False):
    """Two frames, stored so that a player shows those of FRAMES."""
    turned = [Image.fromarray(np.rot90(frame[:, ::-1] if mirrored else frame, -quarters)) for frame in FRAMES[:2]]
    size = int(turned[0].width / max(aspect, 1)), int(turned[0].height * min(aspect, 1))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 10, options={"crf": "10"})
        (stream.cctx.width, stream.cctx.height), stream.codec_context.sample_aspect_ratio = size, aspect
        stream.set_display_rotation(90 * quarters, hflip=mirrored)
        for frame in [*(av.VideoFrame.from_image(each.resize(size)) for each in turned), None]:
            container.mux(stream.encode(frame))
    return path


def is_shown(item, frame):
    pixels = decode(item).permute(1, 2, 0).numpy().astype(int)
    return pixels.shape == RGB.shape and np.abs(pixels - FRAMES[frame]).mean() < 10


@pytest.mark.parametrize("aspect", [Fraction(4, 3), Fraction(3, 4)])
@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_frame_is_stretched_turned_and_mirrored_as_a_player_shows_it(tmp_path, aspect, quarters, mirrored):
    assert is_shown(Collection.of(write_anamorphic(tmp_path / "a.mp4", aspect, quarters, mirrored)).items[1], 1)


def test_the_containers_aspect_overrides_the_codecs(tmp_path):
    path = write_anamorphic(tmp_path / "a.mp4", Fraction(2))
    path.write_bytes(path.read_bytes().replace(b"pasp\0\0\0\2", b"pasp\0\0\0\3"))
    assert decode(f"{path}#0").shape == (3, 64, 144)


def test_the_aspect_may_change_within_a_stream(tmp_path):
    parts = [write_anamorphic(tmp_path / "a.h264", Fraction(each)).read_bytes() for each in ("4/3", 1, "3/4")]
    (tmp_path / "a.h264").write_bytes(b"".join(2 * part for part in parts))
    with av.open(tmp_path / "a.h264") as source, av.open(tmp_path / "a.ts", "w") as joined:
        stream = joined.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(each for each in source.demux() if each.size):
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 10), number, number
            packet.duration = 1
            joined.mux(packet)
    assert [is_shown(item, n % 2) for n, item in enumerate(Collection.of(tmp_path / "a.ts").items)] == [True] * 12


def test_a_list_of_frames_costs_one_pass_until_the_file_changes(tmp_path, monkeypatch):
    path, opened, original = write_clip(tmp_path / "a.mp4", FRAMES, g="8"), [], video._opened
    monkeypatch.setattr(video, "_opened", lambda path: opened.append(path) or original(path))
    names = [f"{path}#{frame}" for frame in range(30)]
    assert list(map(frame_shown, Collection.of(names).items)) == list(range(30))
    assert len(opened) == 2  # to count the frames, and to read them
    assert list(map(frame_shown, names)) == list(range(30)) and len(opened) == 3  # as a Dataset gives them
    write_clip(path, FRAMES[:25:-1])
    assert frame_shown(names[1]) == 28
    with pytest.raises(ImageError, match="no such frame"):
        decode(names[4])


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


def test_threads_decode_a_video_once(tmp_path, monkeypatch):
    sources, decoded, original = sources_of(write_clip(tmp_path / "a.mp4", FRAMES, g="30")), [], video.Video._frames
    monkeypatch.setattr(video.Video, "_frames", lambda *given: (decoded.append(1) or each for each in original(*given)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    extractor = Sift(FeatureSettings(image_size=96).suited_to("rules"))
    batches = Job(batch_size=2).read("", sources, extractor, CPU, lambda _, photos: [p.pixels for p in photos])
    assert [frame_shown(each) for some in batches for each in some] == list(range(30)) and len(decoded) == 30


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    content = write_clip(tmp_path / "a.mkv", FRAMES[:3]).read_bytes()
    (tmp_path / "a.mkv").write_bytes(content.replace(b"Lavc", b"L\xe9vc").replace(b"Lavf", b"L\xe9vf"))
    assert b"Lavf" in content and [frame_shown(item) for item in Collection.of(tmp_path / "a.mkv").items] == [0, 1, 2]
