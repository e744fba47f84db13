"""Write the docs' tables of measured figures from the CSVs in docs/figures, so that no figure is typed twice.

A table stands between `<!-- figures: NAME -->` and `<!-- end -->`. `NAME | columns` keeps only those columns, and
`NAME | columns | rows` only the rows whose first cell is listed. Both lists are parted by semicolons.
"""

import csv
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def table(name: str, columns: str = "", kept: str = "") -> str:
    with (ROOT / "docs/figures" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    names = columns.split("; ") if columns else list(rows[0])
    cells = [[row[x] for x in names] for row in rows if not kept or row[names[0]] in kept.split("; ")]
    rule = [
        "---:" if all(re.match(r"[\d–+-]", row[column]) for row in cells) else "---" for column in range(len(names))
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in (names, rule, *cells))


def with_tables(page: str) -> str:
    block = r"(<!-- figures: (.*?) -->\n).*?(<!-- end -->)"
    return re.sub(block, lambda match: match[1] + table(*match[2].split(" | ")) + match[3], page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path.read_text(encoding="utf-8")), encoding="utf-8")
