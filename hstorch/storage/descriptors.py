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

ROW = np.dtype("<f4")


class DescriptorWriter:
    """A zip file takes one member at a time, so each table waits in a spool. Most are sparse and shrink a lot."""

    def __init__(self, path: Path, dims: Mapping[str, int]) -> None:
        self.path, self.dims, self.valid = path, dict(dims), list[bool]()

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
            row = np.zeros(self.dims[name]) if descriptors is None else descriptors[name]
            table.write(row.astype(ROW).reshape(self.dims[name]).tobytes())

    def finish(self, paths: Sequence[str]) -> None:
        with zipfile.ZipFile(self.path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in (("paths", np.array(paths, str)), ("valid", np.array(self.valid, bool))):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
            for name, spool in self.spools.items():
                self.tables[name].close()
                spool.seek(0)
                header = {"descr": ROW.str, "fortran_order": False, "shape": (len(self.valid), self.dims[name])}
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    shutil.copyfileobj(gzip.GzipFile(fileobj=spool, mode="rb"), member)
