"""Which parts of the package may know of which."""

import ast
import graphlib
import subprocess
import sys

from run_support import ENVIRONMENT, ROOT

PACKAGE = ROOT / "dmve"
NEED_TENSORFLOW = {
    *(
        "agent",
        "networks",
        "distributions",
        "planner",
        "world_model",
        "analysis.value_error.estimates",
    ),
    *(f"backend.{name}" for name in ("agents", "flops", "kernels", "layers", "optimizer")),
    *("backend.programs", "backend.saved_model", "backend.traces"),
}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(module):
    """Inside functions too."""
    nodes = ast.walk(ast.parse(MODULES[module].read_text()))
    pairs = [(n.module, a.name) for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names]
    found = {f"{home}.{name}" if f"{home}.{name}" in MODULES else home for home, name in pairs}
    return found & MODULES.keys()


def test_imports_form_no_circle():
    order = graphlib.TopologicalSorter({module: imported_by(module) for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_only_the_agent_needs_tensorflow():
    others = MODULES.keys() - {f"dmve.{name}" for name in (*NEED_TENSORFLOW, "__main__")}
    code = f"import sys, {', '.join(sorted(others))}; assert 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, env=ENVIRONMENT)


def test_the_algorithm_knows_of_no_files_and_no_commands():
    for module in ("agent", "networks", "distributions", "planner"):
        homes = {name.split(".")[1] for name in imported_by(f"dmve.{module}")}
        assert not homes & {"storage", "training", "commands", "launch", "analysis", "paper"}
