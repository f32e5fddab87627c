"""An exception in an environment, as an error that points at the user's own code."""

import contextlib
import pickle
import sysconfig
import traceback
from pathlib import Path
from typing import Any

from dmve.errors import DmveError

OURS = str(Path(__file__).parents[1]) + "/"
LIBRARIES = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<frozen")


class EnvironmentFault(DmveError):
    """It keeps its `__cause__` on the way from a worker process."""

    def __reduce__(self) -> tuple[Any, ...]:
        cause: BaseException = RuntimeError(repr(self.__cause__))
        with contextlib.suppress(Exception):  # Not every exception survives pickling.
            cause = pickle.loads(pickle.dumps(self.__cause__))
        if self.__cause__:
            cause.add_note("".join(traceback.format_tb(self.__cause__.__traceback__)))
        return type(self), self.args, {"__cause__": cause}


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith((OURS, *LIBRARIES))]


def fault(task: str, error: BaseException) -> EnvironmentFault:
    """An environment that was installed as a library is shown by its last few frames."""
    frames = users_frames(error) or traceback.extract_tb(error.__traceback__)[-4:]
    for frame in frames:  # cloudpickle brings a script's code to a worker without its file's name.
        frame.filename = frame.filename.replace("<dynamic-code>", "<your script>")
    what = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else None
    result = EnvironmentFault(
        f"The environment {task} {what or f'raised {error!r}'} at {frames[-1].filename}:"
        f"{frames[-1].lineno}. Mend it and repeat the command.\n"
        + "".join(traceback.format_list(frames)).rstrip()
    )
    result.__cause__ = error
    return result
