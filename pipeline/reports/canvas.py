"""The look that all plots share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from pipeline.reports.lettering import USUAL_FONT, Lettering

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLE = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # embedded TrueType, since publishers refuse the default Type 3
    "text.parse_math": False,  # a label such as $x$ is text
}
DPI = 120


def legend_below(axes: Axes) -> None:
    """Put this panel's legend under the whole picture."""
    handles, labels = axes.get_legend_handles_labels()
    axes.figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 4), fontsize=8)


@contextlib.contextmanager
def canvas(
    path: Path,
    title: str,
    columns: int = 1,
    rows: int = 1,
    size: tuple[float, float] = (4.4, 3.4),
    labels: Lettering | None = None,
) -> Iterator[list[Axes]]:
    """Yield panels of `size` inches each, row by row, in fonts that suit `labels`.

    The picture is then saved at `path`, and as a PDF beside it. Neither file holds a date or a program's version.
    """
    with mpl.rc_context(STYLE | ({"font.family": labels.fonts} if labels else {})):  # type: ignore[arg-type]
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        figure.suptitle(labels.titled(title) if labels else title, fontweight="bold", fontfamily=USUAL_FONT)
        yield list(figure.subplots(rows, columns, squeeze=False).flat)
        path.parent.mkdir(parents=True, exist_ok=True)
        # A tight box keeps the tick labels whole, which the layout may have left too little room for.
        figure.savefig(path, dpi=DPI, bbox_inches="tight", metadata={"Software": None})
        figure.set_layout_engine("none")  # the layout is settled, and finding it is most of the work
        blank = dict.fromkeys(("CreationDate", "Creator", "Producer"))
        figure.savefig(path.with_suffix(".pdf"), dpi=DPI, bbox_inches="tight", metadata=blank)
