"""Starts the service's parts, and stops them in order."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import uvicorn

from hstorch.errors import HstorchError
from hstorch.runtime.devices import prepare, resolve_device
from hstorch.runtime.memory import keep_freed_memory
from hstorch.service.app import make_app
from hstorch.service.record import Record
from hstorch.service.station import Station, logger
from hstorch.service.watcher import Watcher
from hstorch.settings.service import ServiceSettings
from hstorch.storage.staging import claimed

REFRESH = 1.0  # seconds between looks at a model's file


@contextmanager
def service(
    models: Mapping[str, str], folders: Mapping[str, Path], settings: ServiceSettings
) -> Iterator[tuple[uvicorn.Server, socket.socket]]:
    """A server that is ready to run on the socket. The folders are watched meanwhile."""
    device, log = resolve_device(settings.device), settings.log_folder
    keep_freed_memory()
    prepare(device)
    with ExitStack() as stack:
        if log:
            stack.enter_context(claimed(log))
        record, stations, stop = Record(log, settings.keep), dict[str, Station](), threading.Event()
        for name, checkpoint in models.items():
            stations[name] = Station(checkpoint, device, settings.batch_size)
            stack.callback(stations[name].close)
        watchers = [
            Watcher(name, folder, stations[name], record, settings.patience) for name, folder in folders.items()
        ]
        listener = stack.enter_context(_listening(settings.host, settings.port))

        def refresh() -> None:
            while not stop.wait(REFRESH):
                for station in stations.values():
                    station.refresh()

        tasks: list[Callable[[], None]] = [refresh, *(partial(each.run, stop) for each in watchers)]
        for thread in [threading.Thread(target=task, daemon=True) for task in tasks]:
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        app = make_app(stations, watchers, record, settings)
        yield uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)), listener


def serve(models: Mapping[str, str], folders: Mapping[str, Path], settings: ServiceSettings) -> None:
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    with service(models, folders, settings) as (server, listener):
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        for name in models:
            logger.info("Serving http://%s:%d/models/%s", host, listener.getsockname()[1], name)
        server.run([listener])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise HstorchError(f"cannot listen on {host}, port {port}: {cause}; choose another host or port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body waits 40 ms after its head
    return listener
