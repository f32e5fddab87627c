"""What the processor is and has."""

import os
import platform
import re
import sys
from pathlib import Path


def cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{field}\s*: (.*)", info.read_text(), re.M) if info.exists() else None
    return found[1] if found else ""


def cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(cpu_info("flags").split())


def processor() -> str:
    return cpu_info("model name") or platform.machine()


def cores() -> list[int]:
    """Those that this process may run on."""
    return sorted(
        os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    )
