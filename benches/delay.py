"""A loopback link with a round-trip time."""

import queue
import socket
import threading
import time
from contextlib import suppress
from typing import Self


class DelayedLink:
    """Forwards connections to a local port, holding bytes back for half of `round_trip` each way."""

    def __init__(self, target_port: int, round_trip: float) -> None:
        self.target_port, self.delay = target_port, round_trip / 2
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = int(self.listener.getsockname()[1])
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target_port))
                for origin, destination in ((near, far), (far, near)):
                    destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    waiting: queue.Queue[tuple[float, bytes]] = queue.Queue(maxsize=1024)
                    threading.Thread(target=self.receive, args=(origin, waiting), daemon=True).start()
                    threading.Thread(target=self.send, args=(waiting, destination), daemon=True).start()

    def receive(self, origin: socket.socket, waiting: queue.Queue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := origin.recv(1 << 20):
                waiting.put((time.monotonic() + self.delay, data))
                # Gathers small writes as a network card would, so that the link itself stays cheap.
                time.sleep(0.0002)
        waiting.put((0, b""))

    def send(self, waiting: queue.Queue[tuple[float, bytes]], destination: socket.socket) -> None:
        with suppress(OSError):
            while (item := waiting.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                destination.sendall(item[1])
            destination.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
