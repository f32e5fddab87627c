"""Draws the paper's figures from a study."""

from pathlib import Path

from dmve.analysis import drawing, style
from dmve.analysis.curves import Curve, write_csv
from dmve.analysis.drawing import METHOD_COLOURS, Look, Panel
from dmve.analysis.labels import AXES, METHOD_NAMES, task_title
from dmve.analysis.runs import RETURN, STEP
from dmve.launch.finished import SELECTED_HORIZON
from dmve.paper import experiments
from dmve.paper.experiments import Arm, PaperFigure
from dmve.paper.study import Study

RANDOM_CHOICE = "Random choice"
# For the four values of H or K besides the default, which keeps its method's colour.
VARIANT_COLOURS = (drawing.BLACK, drawing.SKY, drawing.ORANGE, drawing.PINK)


def save_figure(study: Study, figure: PaperFigure, outdir: Path, width: float) -> Path:
    """Write the figure as PDF and PNG, and its curves as CSV. Returns the PNG."""

    def curves(task: str, metric: str) -> list[Curve]:
        arms = (arm for arm in figure.arms if arm.task == task)
        found = (study.curve(arm, metric, _label(figure, arm), width) for arm in arms)
        return [curve for curve in found if curve]

    stem = outdir / f"figure{figure.number}"
    tasks = dict.fromkeys(arm.task for arm in figure.arms if arm in study.jobs)
    panels = [
        Panel(
            task_title(task),
            "Episode return",
            curves(task, RETURN),
            _levels(figure, task),
        )
        for task in tasks
    ]
    write_csv((curve for panel in panels for curve in panel.curves), stem.with_suffix(".csv"))
    if figure.varies == "top_k":
        horizons = curves(experiments.WALKER, SELECTED_HORIZON)
        random = {RANDOM_CHOICE: experiments.RANDOM_HORIZON}
        panels.append(Panel(panels[0].title, "Mean selected horizon", horizons, random))
        write_csv(horizons, Path(f"{stem}_horizon.csv"))
    looks = _looks(figure) | drawing.level_looks([*experiments.PUBLISHED, RANDOM_CHOICE])
    style.save(drawing.draw(panels, looks, AXES[STEP], warning=study.caveat), stem)
    return stem.with_suffix(".png")


def _label(figure: PaperFigure, arm: Arm) -> str:
    value = {"method": "", "horizon": f", H = {arm.horizon}", "top_k": f", K = {arm.top_k}"}
    return METHOD_NAMES[arm.method] + value[figure.varies]


def _levels(figure: PaperFigure, task: str) -> dict[str, float]:
    published = experiments.PUBLISHED if figure.published else {}
    return {label: scores[task] for label, scores in published.items() if task in scores}


def _looks(figure: PaperFigure) -> dict[str, Look]:
    spare = iter(VARIANT_COLOURS)
    return {
        _label(figure, arm): Look(
            METHOD_COLOURS[arm.method] if arm == Arm(arm.task, arm.method) else next(spare),
            width=1.1,
        )
        for arm in figure.arms
    }
