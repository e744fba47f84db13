"""Open the labelling app's session in this process, and decide as its page does."""

import contextlib
import csv
import io
import os
import threading
from pathlib import Path

from pipeline.core.schema import BLANK
from pipeline.labelling.learner import Learner
from pipeline.review.background import BackgroundModel
from pipeline.review.edits import Decision
from pipeline.review.opening import Start, open_session
from stages.web.review.app import review_app
from stages.web.review.views import Views
from stages.web.server import address_of, listen, make_server

FILE = Path("labels.csv")
OUT = [BLANK, BLANK]


def opened(*paths, label_file=FILE, sheets=(), **start):
    paths, sheets = list(map(Path, paths)), list(map(Path, sheets))
    return open_session(Start(Path(label_file), Path(".cache").absolute(), paths, sheets, **start))


def number_of(session, name):
    (number,) = (place for place, product in enumerate(session.catalogue.products) if product.name == name)
    return number


def decide(session, name, labels, names=(), **more):
    product = number_of(session, name)
    decision = Decision(product, session.labels.cells(product), labels, **more)
    return session.edit(lambda editor: editor.decide([decision], names))


def labels_in(session):
    """Return each product's labels as one text, if it has any. One that is not known is a question mark."""
    session.refresh()
    cells = {product.name: session.labels.cells(place) for place, product in enumerate(session.catalogue.products)}
    return {name: " ".join(x or "?" for x in own).replace(BLANK, "-") for name, own in cells.items() if any(own)}


def names_in(session):
    return [attribute.labels for attribute in session.labels.schema.attributes]


def rows_in(path=FILE, delimiter=","):
    return list(csv.DictReader(io.StringIO(Path(path).read_text("utf-8-sig")), delimiter=delimiter))


def decisions_in(path=FILE):
    """Return the state and the object that the file gives each photo, by the photo's name."""
    return {Path(row["image"]).name: (row["state"], row["object"]) for row in rows_in(path) if row["image"]}


def save_outside(content, delimiter=",", encoding="utf-8", above=""):
    """Write rows or bytes over the label file, as a spreadsheet did a moment ago."""
    if not isinstance(content, bytes):
        text = io.StringIO()
        writer = csv.DictWriter(text, list(content[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(content)
        content = (above + text.getvalue()).encode(encoding)
    FILE.write_bytes(content)
    os.utime(FILE, (FILE.stat().st_mtime - 5,) * 2)


@contextlib.contextmanager
def served(session, backbone):
    """Run the app on a free port of this machine, and yield its link and its model."""
    learner = Learner(backbone, [list(map(Path, product.photos)) for product in session.catalogue.products])
    with contextlib.closing(session), BackgroundModel(session, learner) as model, listen() as listener:
        server = make_server(review_app(Views(session, model, Path("model").absolute()), "token"), listener)
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"{address_of(listener)}/token/", model
        finally:
            server.should_exit = True
            thread.join()
