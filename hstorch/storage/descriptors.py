"""descriptors.npz, written a row at a time so that memory does not grow with the number of images."""

import gzip
import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

OBJECT_VECTORS = "object_vectors"  # the one table with a row for each object, and not for each image
ROW = np.dtype("<f4")


class DescriptorWriter:
    """A zip file takes one member at a time, so each table waits in a spool. Most are sparse and shrink a lot."""

    def __init__(self, path: Path, dims: Mapping[str, int]) -> None:
        self.path, self.dims, self.valid = path, dict(dims), list[bool]()
        self.rows = dict.fromkeys(dims, 0)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.spools = {
                name: stack.enter_context(tempfile.TemporaryFile(dir=self.path.parent)) for name in self.dims
            }
            self.tables = {
                name: stack.enter_context(gzip.GzipFile(fileobj=spool, mode="wb", compresslevel=1))
                for name, spool in self.spools.items()
            }
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def add(self, descriptors: Mapping[str, NDArray[np.float32]] | None) -> None:
        """None stands for an unreadable or featureless image."""
        self.valid.append(descriptors is not None)
        for name, table in self.tables.items():
            blank = np.zeros(self.dims[name] * (name != OBJECT_VECTORS))
            rows = (blank if descriptors is None else descriptors[name]).astype(ROW).reshape(-1, self.dims[name] or 1)
            table.write(rows.tobytes())
            self.rows[name] += len(rows) if name == OBJECT_VECTORS else 1

    def finish(self, paths: Sequence[str]) -> None:
        with zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in (("paths", np.array(paths, str)), ("valid", np.array(self.valid, bool))):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
            for name, spool in self.spools.items():
                self.tables[name].close()
                spool.seek(0)
                header = {"descr": ROW.str, "fortran_order": False, "shape": (self.rows[name], self.dims[name])}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    shutil.copyfileobj(gzip.GzipFile(fileobj=spool, mode="rb"), member)
