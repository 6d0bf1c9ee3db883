"""Writes small videos."""

import av


def write_clip(path, frames, codec="libx264", pixel_format="yuv420p", rotation=0, container_options=None, **options):
    """At 10 frames a second."""
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, 10, options=options)
        stream.cctx.height, stream.cctx.width, stream.cctx.pix_fmt = *frames[0].shape[:2], pixel_format
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24" if frame.ndim == 3 else "gray16le")))
        container.mux(stream.encode())
    return path
