"""A real OpenSSH server on loopback that stands for a board: its PATH has no Python, and its link can be slowed or cut.

`tests/platforms/sshd.sh` provides the server.
"""

import os
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

UNPACKED = Path(__file__).parent.parent / "build" / "sshd" / "usr" / "sbin"
SSHD = shutil.which("sshd", path=f"{UNPACKED}:/usr/sbin")
# All that bench may rely on.
PROGRAMS = ("sh", "uname", "mkdir", "dd", "chmod", "mv")
NAME = "ssh://board"


class Board:
    def __init__(self, folder: Path) -> None:
        """Put `environment` into bench's own, and `ssh board` leads here."""
        self.folder, self.home = folder, folder / "home"
        self.delay_s = 0.0
        """What is added to each direction of the link."""
        self.is_silent = False
        """Whether the link drops all bytes, as when a board has lost its network."""
        self.is_down = False
        self.received_bytes = 0
        self._open: list[socket.socket] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._configure(self._listener.getsockname()[1])
        self.environment = {"PATH": f"{folder / 'client'}{os.pathsep}{os.environ['PATH']}"}
        threading.Thread(target=self._accept, daemon=True).start()

    def processes(self) -> list[psutil.Process]:
        """bench's agents and workers on the board."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(str(self.home)) and "bench-worker" in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def cut(self) -> None:
        """End every connection."""
        while self._open:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _configure(self, port: int) -> None:
        folder = self.folder
        for name in ("home", "bin", "client"):
            (folder / name).mkdir(parents=True)
        for name in PROGRAMS:
            (folder / "bin" / name).symlink_to(str(shutil.which(name)))
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text(f"board {(folder / 'host_key.pub').read_text()}")
        server = {"HostKey": folder / "host_key", "AuthorizedKeysFile": folder / "user_key.pub", "StrictModes": "no"}
        server |= {"SetEnv": f"HOME={self.home} PATH={folder / 'bin'}", "KexAlgorithms": "curve25519-sha256"}
        client = {"HostName": "127.0.0.1", "Port": port, "HostKeyAlias": "board", "BatchMode": "yes"}
        client |= {"IdentityFile": folder / "user_key", "UserKnownHostsFile": folder / "known_hosts"}
        for name, settings in (("sshd_config", server), ("ssh_config", client)):
            (folder / name).write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        # ssh finds the user's own configuration by no variable, so this script names the one that stands for it.
        (folder / "client" / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
        (folder / "client" / "ssh").chmod(0o755)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client:
            if self.is_down:
                return
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            near, far = socket.socketpair()
            with far:
                command = [str(SSHD), "-i", "-q", "-f", str(self.folder / "sshd_config")]
                server = subprocess.Popen(command, stdin=far.fileno(), stdout=far.fileno())
            self._open += [client, near]
            with near:
                back = threading.Thread(target=self._relay, args=(near, client, False), daemon=True)
                back.start()
                self._relay(client, near, True)
                back.join()
            server.wait()

    def _relay(self, source: socket.socket, sink: socket.socket, is_inbound: bool) -> None:
        """The delay holds each chunk back without holding up the next."""
        chunks: queue.Queue[tuple[float, bytes]] = queue.Queue(maxsize=256)

        def deliver() -> None:
            while (chunk := chunks.get())[1]:
                time.sleep(max(0.0, chunk[0] - time.monotonic()))
                with suppress(OSError):
                    sink.sendall(chunk[1])
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

        deliverer, is_dead = threading.Thread(target=deliver, daemon=True), False
        deliverer.start()
        with suppress(OSError):
            while content := source.recv(1 << 16):
                self.received_bytes += len(content) * is_inbound
                is_dead = is_dead or self.is_silent
                if not is_dead:
                    chunks.put((time.monotonic() + self.delay_s, content))
        if not (is_dead or self.is_silent):
            chunks.put((0.0, b""))
            deliverer.join()
