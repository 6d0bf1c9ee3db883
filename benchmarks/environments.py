"""Keeps other people's packages out of ours."""

import os
import subprocess
import sys
import sysconfig
import venv


def restart_beside(packages, folder):
    """In an environment of its own that also sees ours, so that installing them changes none of our packages."""
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=True)
        ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
        (next(folder.glob("lib/*/site-packages")) / "ours.pth").write_text(ours)
    subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
    os.execv(python, [python, *sys.argv])
