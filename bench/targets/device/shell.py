"""A shell on a device, which copies the worker there and then becomes its agent.

It needs `sh`, `uname`, `mkdir`, `dd`, `chmod` and `mv`. Each line is sent only once the last has been answered, since a
shell reads ahead and would swallow the bytes that follow. So a copy that was cut short is never moved into place.
"""

import shlex
import subprocess
import threading
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from bench.core.disk import hash_of
from bench.core.errors import BenchError, could_not_run
from bench.core.record import fingerprint
from bench.core.text import printable
from bench.targets.connection import Log
from bench.targets.device.addresses import Address
from bench.targets.native.platforms import PLATFORMS, Platform, platform_of

OWN_FOLDER = ".ortbench"
# Long enough to type a password.
ANSWER_S = 120.0
MARK = "bench-says"
# Android's shell has no home to write in.
USUAL_PARENT = (
    '$([ -w /data/local/tmp ] && [ ! -w "$HOME" -o -e /system/bin/sh ] && echo /data/local/tmp || echo "$HOME")'
)


class Shell:
    def __init__(self, name: str, address: Address) -> None:
        """It stays in bench's own session, so that ssh can ask for a password or about a new host."""
        self._name, self._address = name, address
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(address.command, stdin=pipe, stdout=pipe, stderr=pipe)
        self.input, self.output = (cast(BufferedIOBase, own) for own in (self.process.stdin, self.process.stdout))
        self._log = Log(self.process.stderr)

    def platform(self) -> Platform:
        loaders = " ".join(own.loader for own in PLATFORMS)
        script = f'found=; for file in {loaders}; do [ -e $file ] && found="$found $file"; done'
        system, machine, *found = self._ask(script, '"$(uname -s)" "$(uname -m)" $found .').split() + [""] * 2
        return platform_of(self._name, system, machine, found)

    def find_folder(self) -> bool:
        """Decide where bench's folder is, and return whether it exists."""
        folder = self._address.folder
        parent = f'"$HOME"{shlex.quote(folder[1:])}' if folder.startswith("~/") else shlex.quote(folder)
        script = f"parent={parent if folder else USUAL_PARENT}; own=$parent/{OWN_FOLDER}"
        return self._ask(script, '$([ -e "$own" ] && echo exists)') == "exists"

    def become_agent(self, program: Path, runner: list[str], patience_s: int) -> str:
        """Start the program as the agent, and return its path. `runner` are words to put before it."""
        make = 'umask 077; [ -d "$parent" ] && mkdir -p "$own" && [ -O "$own" ] && [ ! -L "$own" ] && cd "$own"'
        self._do(f'{make} && chmod 700 . && job="job-$(uname -n)-$$" && mkdir -p "$job" && cd "$job"')
        folder = f"../{fingerprint(program.name, hash_of(program))}"
        path = f"{folder}/{program.name}"
        if self._ask(":", f"$([ -s {path} ] && echo exists)") != "exists":
            content = program.read_bytes()
            self._ask(":", f"; dd bs=1 count={len(content)} of=copy && echo {MARK} copied || echo {MARK}")
            self._write(content)
            if self._answer() != "copied":
                raise self._cannot_write()
            self._do(f"chmod 700 copy && mkdir -p {folder} && mv copy {path}")
        self._write(f"exec {shlex.join([*runner, path, 'agent', str(patience_s)])}\n".encode())
        return path

    def failure(self) -> BenchError:
        """Say why the shell has ended."""
        self.close()
        said = self._said() or "it gave no answer"
        if "bench-worker" in said:
            step = "Name a folder in which programs may run, as in ssh://HOST/FOLDER."
            return could_not_run("device_folder", f"{self._name} cannot start bench's worker: {said}. {step}")
        step = f"Check that `{self._address.check}` works."
        # Trying these again would not help, and could get the user locked out.
        is_refusal = any(words in said for words in ("Permission denied", "Host key verification", "Too many auth"))
        code = "device_refused" if is_refusal else "device_unreachable"
        return could_not_run(code, f"Could not reach {self._name}: {said}. {step}")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            self.input.close()

    def _do(self, script: str) -> None:
        if self._ask(script, "$?") != "0":
            raise self._cannot_write()

    def _cannot_write(self) -> BenchError:
        self.close()
        where = self._address.folder or "its usual place"
        cause = self._said() or f"that is no folder, or {OWN_FOLDER} in it is a link or somebody else's"
        step = "Free some space, or name another folder after the address, as in ssh://HOST/mnt/data."
        return could_not_run("device_folder", f"bench cannot write in {where} on {self._name}: {cause}. {step}")

    def _said(self) -> str:
        lines = [line for line in self._log.at_its_end().splitlines() if line.strip() and " records " not in line]
        return printable(" ".join(lines[-2:])).strip().rstrip(".")

    def _ask(self, script: str, answer: str) -> str:
        self._write(f"{script}; echo {MARK} {answer}\n".encode())
        return self._answer()

    def _write(self, content: bytes) -> None:
        with suppress(OSError):  # Reading the answer then tells why.
            self.input.write(content)
            self.input.flush()

    def _answer(self) -> str:
        """Skip what a login script prints."""
        timer = threading.Timer(ANSWER_S, self.process.kill)
        timer.start()
        try:
            while line := self.output.readline(4096):
                if MARK.encode() in line and line.endswith(b"\n"):
                    return line.decode(errors="replace").partition(MARK)[2].strip()
        finally:
            timer.cancel()
        raise self.failure()
