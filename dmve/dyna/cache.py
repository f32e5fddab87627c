"""Where compiled kernels and pre-trained networks are kept between commands."""

import hashlib
from pathlib import Path

from dmve.storage.cache import cache_root


def cache_folder() -> Path:
    """One for each version of the study's code, on any part of which either may depend."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return cache_root() / "dyna" / hashlib.sha256(sources).hexdigest()[:12]
