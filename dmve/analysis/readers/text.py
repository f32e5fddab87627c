"""A file's text, within a size limit."""

import gzip
import zlib
from pathlib import Path

from dmve.errors import DmveError

MAX_BYTES = 256_000_000


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise DmveError(f"{path} holds over {MAX_BYTES / 1e6:g} MB. Split it or thin it out.")
        return data.decode("utf-8-sig", errors)
    except UnicodeDecodeError:
        raise DmveError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DmveError(f"{path} is not a whole gzip file ({error}). Copy it again.") from None
