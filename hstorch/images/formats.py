"""The kinds of file that are read, and those that hold pictures but are not."""

import os
from contextlib import suppress
from pathlib import PurePath

JPEGS = frozenset({".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"})
IMAGES = JPEGS | {
    ".apng", ".avif", ".bmp", ".btf", ".dib", ".gif", ".heic", ".heif", ".hif", ".j2k", ".jp2", ".jpf", ".jpx", ".pbm",
    ".pfm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
VIDEOS = frozenset({
    ".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".m2ts", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4",
    ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv",
})  # fmt: skip
CAMERA_RAW = frozenset({
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".kdc", ".mef", ".mos",
    ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f",
})  # fmt: skip
UNREAD = CAMERA_RAW | {
    ".bpg", ".czi", ".dcm", ".dds", ".dicom", ".dpx", ".exr", ".fit", ".fits", ".hdr", ".ico", ".jls", ".jxl", ".jxr",
    ".lif", ".lsm", ".nd2", ".ndpi", ".nii", ".pam", ".pcx", ".psb", ".psd", ".qoi", ".sgi", ".svg", ".svs", ".tga",
    ".xcf",
}  # fmt: skip
DOCUMENTS = frozenset({".djv", ".djvu", ".oxps", ".pdf", ".xps"})  # which scanners write
LISTED = IMAGES | VIDEOS | UNREAD | DOCUMENTS
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*", b"GIF8")  # how photos start, whatever they are called

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 million
TOO_LARGE = f"the image has more than {MAX_PIXELS:,} pixels; scale it down"
CUT_SHORT = "the file is cut short"
RAW = "camera raw files are not read; export it as JPEG or TIFF"
DOCUMENT = "PDFs and other documents are not read; export a scan's pages as PNG or TIFF, and move it out of the folder"


def suffix_of(path: str | os.PathLike[str]) -> str:
    return PurePath(path).suffix.lower()


def starts_as_photo(path: str | os.PathLike[str]) -> bool:
    return _start(path).startswith(SIGNATURES)


def is_document(path: str | os.PathLike[str]) -> bool:
    """By its ending, or by its start where that says nothing."""
    suffix = suffix_of(path)
    return suffix in DOCUMENTS or (suffix not in LISTED and os.path.isfile(path) and _start(path) == b"%PDF")


def why_unread(path: str | os.PathLike[str]) -> str | None:
    """By its name, since most raw files would pass for a TIFF of their preview."""
    if is_document(path):
        return DOCUMENT
    if (suffix := suffix_of(path)) not in UNREAD:
        return None
    return RAW if suffix in CAMERA_RAW else f"{suffix} files are not read; export it as PNG or TIFF"


def _start(path: str | os.PathLike[str]) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4)
    return b""
