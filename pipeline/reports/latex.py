"""Tables as LaTeX, with booktabs' rules. Users' text stays text."""

import html
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from pipeline.reports.table import EMPTY, Table

PACKAGES = r"\usepackage{array,booktabs,graphicx}"
# LaTeX's special characters, those that its default fonts draw as others, and the symbols in czsl's own text.
REPLACEMENTS = str.maketrans(
    {special: f"\\{special}" for special in "&%$#_{}"}
    # At the start of a row, these would be read as an argument of the command before them.
    | {bracket: f"{{{bracket}}}" for bracket in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\`{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "→": r"$\to$", "γ": r"$\gamma$", "′": "$'$"}
    | {"–": r"\textendash{}", "…": r"\dots{}"}
)
# A float cannot break across pages, so a longer table continues in another.
LINES_IN_FLOAT = 40
# A column with a text of more characters than this is wrapped, at about the second number of them.
LONGEST_UNWRAPPED, WRAPPED_LINE = 44, 30
WRAPPED_COLUMN = r">{\raggedright\arraybackslash}p{17em}"
SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"


def escaped(text: str) -> str:
    """Return LaTeX that prints the text on one line, and runs no command."""
    printable = "".join(letter for letter in " ".join(text.split()) if unicodedata.category(letter) != "Cc")
    composed = unicodedata.normalize("NFC", printable)  # pdfLaTeX knows no combining accents
    return re.sub(r"([-',])(?=\1)", r"\1{}", composed.translate(REPLACEMENTS))  # a doubled one would be a ligature


def latex_table(table: Table, label: str) -> str:
    """Return the table as one float, or as several if it is long. `label` is its name for `\\ref`."""
    if not table.rows:
        return f"% {EMPTY}\n"
    heading, *cells = table.cells()
    first_figure = len(table.labels)
    rows = [row[:first_figure] + [figure.replace("-", "−") for figure in row[first_figure:]] for row in cells]
    wraps = [max(map(len, column)) > LONGEST_UNWRAPPED for column in zip(*rows, strict=True)]
    kinds = ["l"] * len(table.labels) + ["r"] * len(table.figures)
    columns = "".join(WRAPPED_COLUMN if is_wrapped else kind for kind, is_wrapped in zip(kinds, wraps, strict=True))
    title = re.sub(r"^Table \d+: (.)", lambda match: match[1].upper(), table.title)  # LaTeX numbers it
    first, *further = _pages(rows, wraps)
    caption = rf"\caption{{{escaped(title)}. {_from_markdown(table.caption)}}}\label{{tab:{label}}}"
    floats = [_float(caption, columns, heading, first)]
    floats += [_float(rf"{escaped(title)}, continued.\par\medskip", columns, heading, page) for page in further]
    return f"% This needs {PACKAGES}.\n" + "\\clearpage\n".join(floats)


def latex_document(files: Iterable[str]) -> str:
    """Return a document that shows these files' tables."""
    preamble = [r"\documentclass{article}", r"\usepackage[margin=2cm]{geometry}", PACKAGES]
    inputs = [rf"\input{{{file}}}\clearpage" for file in files]
    return "\n".join([*preamble, r"\begin{document}", *inputs, r"\end{document}", ""])


def _pages(rows: list[list[str]], wraps: list[bool]) -> Iterator[list[list[str]]]:
    """Yield the rows in parts of about `LINES_IN_FLOAT` printed lines."""
    page: list[list[str]] = []
    lines = 0
    for row in rows:
        if lines >= LINES_IN_FLOAT:
            yield page
            page, lines = [], 0
        page.append(row)
        lines += max([1, *(math.ceil(len(cell) / WRAPPED_LINE) for cell in itertools.compress(row, wraps))])
    yield page


def _float(caption: str, columns: str, heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    opening = [r"\begin{table}[htbp]", r"\centering", caption, r"\medskip", f"{SHRINK_TO_FIT}{{%"]
    body = [r"\toprule", line(heading), r"\midrule", *map(line, rows), r"\bottomrule"]
    return "\n".join([*opening, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}}", r"\end{table}", ""])


def _from_markdown(caption: str) -> str:
    """Return a caption as LaTeX. Its Markdown may hold `code`, "quotations", and text that `markdown` has escaped."""

    def converted(match: re.Match[str]) -> str:
        if match["code"]:
            return rf"\texttt{{{escaped(match['code'])}}}"
        if match["quotation"]:
            return f"``{escaped(match['quotation'])}''"
        text = html.unescape(re.sub(r"\\(.)", r"\1", match[0]))
        return " ".join(map(escaped, text.split(" ")))

    return re.sub(r'`(?P<code>[^`]+)`|"(?P<quotation>[^"\\&]+)"|(?:\\.|.)(?:\\.|[^`"])*', converted, caption)
