"""The look of every figure. Importing this module applies it."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's colours, safe under colour blindness. Tol's wine replaces their faint yellow.
PALETTE = (
    "#D55E00",  # vermilion
    "#0072B2",  # blue
    "#009E73",  # green
    "#CC79A7",  # pink
    "#E69F00",  # orange
    "#56B4E9",  # sky
    "#882255",  # wine
    "#000000",  # black
)

matplotlib.rcParams.update(
    {
        "axes.prop_cycle": cycler(color=PALETTE),
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlesize": 10,
        "figure.constrained_layout.use": True,
        "figure.titlesize": 11,
        "font.size": 9,
        "grid.color": "0.92",
        "legend.frameon": False,
        "lines.linewidth": 1.5,
        "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
        "savefig.dpi": 200,
        "text.parse_math": False,  # A dollar sign in a user's label stays a dollar sign.
    }
)


def save(figure: Figure, stem: Path | str) -> None:
    """Write STEM.pdf and STEM.png, making their folder if need be."""
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(f"{stem}.png")
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
