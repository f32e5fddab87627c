"""Where the modules that `task` and `agent` name are looked for."""

import os
import sys


def search_the_working_folder() -> None:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
