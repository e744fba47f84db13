"""How long the labelling app takes to refit and to make its queue, and how much memory its learner holds.

The features are made up, with SigLIP's widths, 16 states and 31 objects. What they hold does not change the work.
"""

import statistics
from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import numpy as np
from measuring import peak_megabytes, timed

from pipeline.core.schema import Schema
from pipeline.data.images.decoding import InMemory
from pipeline.labelling.backbone import Backbone
from pipeline.labelling.learner import Learner
from pipeline.runtime.extractor import Encoded
from pipeline.runtime.spec import STAGES, FeatureSpec

STATES, OBJECTS, QUEUE = 16, 31, 100
SPEC = FeatureSpec("siglip", "made up", "", 224, 224, widths=[768], arrays=STAGES)


class MadeUpFeatures:
    """An extractor for photos whose names are numbers. A feature is a state's effect, an object's, and noise."""

    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self._effects = self._generator.standard_normal((STATES + OBJECTS, SPEC.total_width), np.float32) / 10

    def encode(self, images: Iterable[Path | InMemory]) -> Iterator[Encoded]:
        photos = [image for image in images if isinstance(image, Path)]
        numbers = np.array([int(photo.name) for photo in photos])
        noise = self._generator.standard_normal((len(photos), SPEC.total_width), np.float32)
        yield Encoded(
            photos, [], noise + self._effects[numbers % STATES] + self._effects[STATES + numbers % OBJECTS], []
        )


@click.command(help=__doc__)
@click.option("--photos", default=5000)
@click.option("--labels", default=500)
def main(photos: int, labels: int) -> None:
    learner = Learner(Backbone(SPEC, MadeUpFeatures(), None, Path(), "cpu"), [[Path(str(x))] for x in range(photos)])
    list(learner.encode())
    schema = Schema.of_pairs(*(list(map(str, range(count))) for count in (STATES, OBJECTS)))
    given = {x: {"state": str(x % STATES), "object": str(x % OBJECTS)} for x in range(labels)}
    refits = [timed(lambda: learner.fit(schema, given)) for _ in range(3)]
    queue = timed(lambda: learner.queue(refits[0].answer, QUEUE)).seconds
    refit = statistics.median(own.seconds for own in refits)
    click.echo(
        f"{photos:,} photos, {labels:,} labels: refit {refit:.2f} s, queue {queue:.2f} s, {peak_megabytes():.0f} MB"
    )


if __name__ == "__main__":
    main()
