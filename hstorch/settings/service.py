"""The keys of the service. docs/serving.md describes each."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hstorch.errors import SettingError
from hstorch.settings.base import Settings, setting

TOKEN = "HSTORCH_TOKEN"  # the variable that gives it without showing it in the list of processes


@dataclass(frozen=True)
class ServiceSettings(Settings):
    host: str = "127.0.0.1"
    port: int = setting(8000, low=0, high=65535)
    token: str | None = field(default=None, repr=False)
    log: str | None = None
    keep: bool = False
    patience: float = setting(10.0, low=0)
    device: str = "auto"
    batch_size: int | None = setting(None, low=1)
    queue: int = setting(64, low=1)
    max_bytes: int = setting(64_000_000, low=1)
    max_pixels: int = setting(64_000_000, low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token is None and not is_loopback(self.host):
            raise SettingError(f"host={self.host} can be reached from other machines, so it needs a token; set {TOKEN}")
        if self.token is not None and not (self.token.isascii() and self.token.split() == [self.token]):
            raise SettingError("the token must be ASCII, without spaces")
        if self.keep and self.log is None:
            raise SettingError("keep=true needs log=FOLDER, where the photos go")

    @property
    def log_folder(self) -> Path | None:
        return None if self.log is None else Path(self.log).expanduser()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
