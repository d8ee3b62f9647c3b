"""Tracing of the files, directories and environment variables that running cases read.

An audit hook (`sys.addaudithook`) records file access. Reads of environment variables raise no audit event,
so the class of `os.environ` is replaced while a case runs.
"""

import hashlib
import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from types import FrameType
from typing import Any, Literal

from hjb.sweeps.software import hash_file, is_library_file, is_stdlib_file

# A type ("file", "directory" or "variable") and a path or name. The variable "" is the list of all names.
# It is a plain tuple because it is saved with each row.
type Resource = tuple[str, str]
type _Origin = Literal["user", "library", "import"]

_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "_posixsubprocess.fork_exec")
_PATH_EVENTS = ("open", "os.rename", "os.listdir", "os.scandir", "sqlite3.connect")
_EVENTS = frozenset((*_PROCESS_EVENTS, *_PATH_EVENTS, "socket.connect"))
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/")
_NUMBA_CACHE_SUFFIXES = (".nbi", ".nbc")


class AccessTrace:
    """The resources that the cases of one sweep have accessed in this process.

    It accumulates over the cases, because one may read a file and keep its contents for the others.

    Attributes:
        fingerprints: The fingerprint of each resource when it was read.
        written_paths: The absolute paths that were opened for writing.
        untraceable_access: A description of an access whose input cannot be fingerprinted, if there was one.
    """

    def __init__(self) -> None:
        self.fingerprints: dict[Resource, str] = {}
        self.written_paths: set[str] = set()
        self.untraceable_access: str | None = None
        self._created_paths: set[str] = set()
        self._file_versions: dict[str, tuple[int, int] | None] = {}  # the size and the change time

    def record_read(self, resource: Resource) -> None:
        """Fingerprint `resource`. One that changes between reads gets a fingerprint that nothing matches."""
        fingerprint = fingerprint_resource(resource)
        if self.fingerprints.setdefault(resource, fingerprint) != fingerprint:
            self.fingerprints[resource] = "changed during the sweep"

    def record_open(self, path: str, flags: int) -> None:
        """Record an `os.open` of `path` with `flags`. A file that a case created is not an input."""
        absolute_path = os.path.abspath(path)
        access_mode = flags & (os.O_RDONLY | os.O_WRONLY | os.O_RDWR)
        if access_mode != os.O_RDONLY:
            self.written_paths.add(absolute_path)
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._created_paths.add(absolute_path)
        if access_mode == os.O_WRONLY or absolute_path in self._created_paths or os.path.isdir(path):
            return
        version = None
        with suppress(OSError):
            status = os.stat(path)
            version = status.st_size, status.st_ctime_ns
            if stat.S_ISFIFO(status.st_mode):
                self.untraceable_access = "reads a pipe"
        if version is None or self._file_versions.get(path) != version:  # not hashed again for each case
            self.record_read(("file", path))
            self._file_versions[path] = version


def fingerprint_resource(resource: Resource) -> str:
    """Return a hash of the current contents of `resource`."""
    try:
        match resource:
            case "file", path:
                return hash_file(path) if os.path.isfile(path) else "absent"
            case "directory", path:
                contents: object = sorted(os.listdir(path))
            case _, name:
                contents = os.environ.get(name) if name else sorted(os.environ)
    except OSError:
        return "unreadable"
    return hashlib.sha256(ascii(contents).encode()).hexdigest()


class _ThreadState(threading.local):
    is_running_case = False
    is_recording = False  # the recorder's own reads raise events too


class _TracedEnviron(os._Environ):
    """The class of `os.environ` while a case runs: reading it raises no audit event."""

    def __getitem__(self, name: str) -> str:
        _record_event("variable", (name,))
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        _record_event("variable", ("",))
        return super().__iter__()


_thread_state = _ThreadState()
_active_traces: list[AccessTrace] = []
_activation_lock = threading.Lock()


@contextmanager
def activate_trace(trace: AccessTrace) -> Iterator[None]:
    """Record in `trace` the accesses of this thread, and those of user code on other non-main threads."""
    with _activation_lock:
        _install_audit_hook()
        _active_traces.append(trace)
        _replace_environ_class(os._Environ, _TracedEnviron)
    was_running_case = _thread_state.is_running_case
    _thread_state.is_running_case = True
    try:
        yield
    finally:
        _thread_state.is_running_case = was_running_case
        with _activation_lock:
            _active_traces.remove(trace)
            if not _active_traces:
                _replace_environ_class(_TracedEnviron, os._Environ)


def _replace_environ_class(old_class: type, new_class: type) -> None:
    if type(os.environ) is old_class:
        os.environ.__class__ = new_class


@cache
def _install_audit_hook() -> None:
    def handle_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _active_traces and event in _EVENTS:
            _record_event(event, arguments)

    sys.addaudithook(handle_event)


def _record_event(event: str, arguments: tuple[Any, ...]) -> None:
    if _thread_state.is_recording:
        return
    _thread_state.is_recording = True
    try:
        accessing_frame = sys._getframe(2)  # skips this function and the hook
        if origin := _find_origin(accessing_frame):
            for trace in set(_active_traces):
                _dispatch_event(trace, event, arguments, origin)
    finally:
        _thread_state.is_recording = False


def _find_origin(frame: FrameType | None) -> _Origin | None:
    """Classify the code that made an access, from the stack at `frame`. Return None outside a case."""
    filenames = []
    while frame:
        filenames.append(frame.f_code.co_filename)
        frame = frame.f_back
    is_main_thread = threading.get_ident() == threading.main_thread().ident
    if not _thread_state.is_running_case and (is_main_thread or all(map(is_library_file, filenames))):
        return None
    for filename in filenames:
        if not is_stdlib_file(filename):
            return "library" if is_library_file(filename) else "user"
        if "importlib._bootstrap" in filename or "importlib/metadata" in filename.replace(os.sep, "/"):
            return "import"
    return "library"


def _dispatch_event(trace: AccessTrace, event: str, arguments: tuple[Any, ...], origin: _Origin) -> None:
    # Libraries scan the whole environment, and start processes to find their own files.
    if event == "variable":
        (name,) = arguments
        if origin == "user" and isinstance(name, str):
            trace.record_read(("variable", name))
    elif event in _PROCESS_EVENTS:
        if origin == "user":
            trace.untraceable_access = "starts a process"
    elif event == "socket.connect":
        trace.untraceable_access = "opens a network connection"
    else:
        _dispatch_path_event(trace, event, arguments, origin)


def _dispatch_path_event(trace: AccessTrace, event: str, arguments: tuple[Any, ...], origin: _Origin) -> None:
    # The path that matters is the first argument, except for the destination of `os.rename`.
    path = _decode_path(arguments[1] if event == "os.rename" else arguments[0])
    if not path:
        return
    if event == "open":
        _, _, flags = arguments
        trace.record_open(path, flags)
    elif event == "os.rename":
        trace.record_open(path, os.O_WRONLY | os.O_TRUNC)
    elif event == "sqlite3.connect":
        database_path = path.removeprefix("file:").partition("?")[0]
        for suffix in ("", "-wal"):  # recent changes are in the write-ahead log
            trace.record_open(database_path + suffix, os.O_RDONLY)
    elif origin != "import":
        trace.record_read(("directory", path))


def _decode_path(argument: Any) -> str | None:
    """Return an event's path, or None for a file descriptor or a path that holds no input of the user's."""
    if isinstance(argument, int):
        return None
    path = "." if argument is None else os.fsdecode(argument)
    if path.startswith(_SYSTEM_DIRECTORIES) or path.endswith(_NUMBA_CACHE_SUFFIXES) or is_library_file(path):
        return None
    with suppress(ValueError):
        return source_from_cache(path) if path.endswith(".pyc") else path
    return path
