"""Where what can be made again is kept between commands."""

import contextlib
import hashlib
import os
import tempfile
import time
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
KEPT_DAYS, ROOM_BYTES = 30, 2**24
_IMPORTED_AT = time.time()
# Set by the command line. A user's program may have patched the package, which no digest shows.
is_command = False


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dmve"


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def writable_folder(*names: str) -> Path | None:
    """A folder of the cache, without its old files. None if it has no room, as under a quota."""
    folder = cache_root().joinpath(*names)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(ROOM_BYTES))
    except OSError:
        return None
    for path in folder.iterdir():
        with contextlib.suppress(OSError):  # Another run may be clearing it too.
            if path.stat().st_mtime < time.time() - KEPT_DAYS * 86_400:
                path.unlink()
    return folder


def package_digest() -> str | None:
    """None unless the files are surely the code that is running."""
    paths = sorted(PACKAGE.rglob("*.py"))
    sources = [path.read_bytes() for path in paths]
    is_edited = any(path.stat().st_ctime >= _IMPORTED_AT for path in paths)
    return digest(sources) if is_command and not is_edited else None
