"""A Java program of the tests, compiled once against libraries from Maven Central, that speaks in lines."""

import hashlib
import queue
import subprocess
import threading

from cdc.sandbox.lifeline import ProcessGroup
from cdc.sandbox.maven import QUICK_START, artifacts, java_home
from cdc.sandbox.packages import cached

# Libraries log to stdout too, so a program starts its own lines with this.
MARK = "> "


class JavaProgram:
    """`source` is a file with a class of its name. `libraries` are Maven coordinates."""

    def __init__(self, source, libraries, *arguments, options=()):
        java = [java_home() / "bin/java", *QUICK_START, "-Dstdout.encoding=UTF-8", *options]
        command = [*java, "-cp", _class_path(source, libraries), source.stem, *map(str, arguments)]
        self._log, self._lines, self._group = [], queue.SimpleQueue(), ProcessGroup()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self._process = self._group.spawn(command, encoding="utf-8", errors="replace", **pipes)
        threading.Thread(target=self._log.extend, args=[self._process.stderr], daemon=True).start()
        threading.Thread(target=self._collect, daemon=True).start()

    def close(self):
        self._group.kill()

    def write(self, line):
        print(line, file=self._process.stdin, flush=True)

    def read(self, timeout=120):
        try:
            line = self._lines.get(timeout=timeout)
        except queue.Empty:
            line = None
        assert line is not None, f"The Java program said no more. Its log:\n{''.join(self._log[-60:])}"
        return line

    def _collect(self):
        with self._process.stdout as output:
            for line in output:
                if line.startswith(MARK):
                    self._lines.put(line[len(MARK) : -1])
                else:
                    self._log.append(line)
        self._lines.put(None)


def _class_path(source, libraries):
    jars = artifacts(*libraries) / "*"

    def compile_into(folder):
        javac = [java_home() / "bin/javac", "-proc:none", "-nowarn", "-cp", jars, "-d", folder, source]
        subprocess.run(javac, check=True)

    digest = hashlib.sha256(source.read_bytes() + bytes(jars)).hexdigest()[:8]
    return f"{cached(f'{source.stem}-{digest}', compile_into)}:{jars}"
