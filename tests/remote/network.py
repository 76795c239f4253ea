"""A `pocld` on loopback, behind a relay that can delay and cut its connections."""

import contextlib
import os
import queue
import socket
import subprocess
import threading
import time

from tests.device.planted import wait_until

LOOPBACK = "127.0.0.1"


def listeners(count):
    """On consecutive free ports."""
    while True:
        with contextlib.suppress(OSError, OverflowError), contextlib.ExitStack() as opened:
            found = [opened.enter_context(socket.create_server((LOOPBACK, 0)))]
            for step in range(1, count):
                found.append(opened.enter_context(socket.create_server((LOOPBACK, port(found[0]) + step))))
            opened.pop_all()
            return found


def port(listener):
    return listener.getsockname()[1]


class Server:
    def __init__(self, program, cache, **variables):
        # pocld would open its third port, for other servers, on every interface. Holding it prevents that.
        commands, data, self._peers = listeners(3)
        self.port = port(commands)
        commands.close(), data.close()
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(("POCL", "OCL"))}
        drivers = {"OCL_ICD_VENDORS": str(program.parents[1] / "lib/libpocl.so.2"), "POCL_DEVICES": "cpu"}
        # It takes 3 seconds to end a session, and the next client would wait for that.
        variables.setdefault("POCLD_ALLOW_CLIENT_RECONNECT", "1")
        self.process = subprocess.Popen(
            [program, "--address", LOOPBACK, "--port", str(self.port)],
            env=inherited | drivers | {"POCL_CACHE_DIR": str(cache)} | variables,
        )
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port + 1)) == 0

    def connect(self, offset):
        if self.process.poll() is not None:  # a socket that keeps trying a free port ends up with itself
            raise ConnectionRefusedError
        return socket.create_connection((LOOPBACK, self.port + offset))

    def close(self):
        self.process.kill()
        self.process.wait()
        self._peers.close()


class Relay:
    """`delay` is added each way. A client that sends the text `cut_at` loses its connections."""

    def __init__(self, server):
        self.server, self.delay, self.cut_at, self.cuts = server, 0.002, None, 0
        self._listeners, self._open = listeners(2), []
        self._cutting = threading.Lock()
        self.port = port(self._listeners[0])
        for offset, listener in enumerate(self._listeners):
            in_background(self._accept, listener, offset)

    def _accept(self, listener, offset):
        while True:
            client, _ = listener.accept()
            with self._cutting:
                try:
                    server = self.server.connect(offset)
                except OSError:
                    client.close()
                    continue
                self._open += [client, server]
            for source, sink in ((client, server), (server, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                on_the_way = queue.SimpleQueue()
                in_background(self._receive, source, on_the_way)
                in_background(self._deliver, sink, on_the_way)

    def _receive(self, source, on_the_way):
        try:
            while data := source.recv(1 << 20):
                if self.cut_at and self.cut_at in data:
                    self.cut()
                on_the_way.put((time.monotonic() + self.delay, data))
        finally:
            on_the_way.put(None)

    def _deliver(self, sink, on_the_way):
        for due, data in iter(on_the_way.get, None):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """All at once. A client that came back in between would resume, and wait for the lost request."""
        with self._cutting:
            self.cuts += 1
            hang_up(self._open)
            self._open = []

    def close(self):
        self.cut()
        hang_up(self._listeners)


def hang_up(sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()


def in_background(work, *arguments):
    def until_hung_up():
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=until_hung_up, daemon=True).start()
