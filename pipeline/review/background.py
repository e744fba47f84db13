"""Keep the model in step with the labels: threads encode the photos, read the labels' names, and refit."""

import contextvars
import functools
import itertools
import logging
import threading
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.core.errors import CzslError, first_line
from pipeline.labelling.estimate import Estimate, estimate
from pipeline.labelling.learner import Card, Learner
from pipeline.labelling.tagging import Confusion, Tagging
from pipeline.review.labels import Status
from pipeline.review.session import Session

log = logging.getLogger(__name__)

# The estimate gives the share of tags that could be published with this share of them right.
PRECISION = 0.95
QUEUE_LENGTH = 96
# This many open products are encoded between the first labelled ones, so that a long sheet does not hold up the cards.
EARLY_CARDS = 48


class Opinion(NamedTuple):
    """All that one refit gives. It has learnt from that `revision` of the labels, with so many products `encoded`.

    Its `number` is that of the last request for a refit that it answers.
    """

    tagging: Tagging
    queue: list[Card]
    suspects: list[int]
    confusions: list[Confusion]
    estimate: Estimate
    number: int
    revision: int
    encoded: int


class BackgroundModel:
    """`opinion` is the latest, and is replaced whole. `encoded` counts the products that have been tried.

    The threads run within a `with` block. `error` says why one of them last failed.
    """

    def __init__(self, session: Session, learner: Learner) -> None:
        self._session, self.learner = session, learner
        self.opinion: Opinion | None = None
        self.encoded, self.total = 0, len(session.catalogue.products)
        self._errors: dict[str, str] = {}
        self._passed: Collection[int] = ()
        self._requests, self._awaited, self._is_stopping = 1, 0, False
        self._names_read: list[list[str]] = []
        self._changed = threading.Condition()
        self._reading, self._saving = threading.Lock(), threading.Lock()
        self._threads = [_thread_for(job) for job in (self._encode, self._keep_reading_names, self._keep_fitting)]

    def __enter__(self) -> "BackgroundModel":
        self._session.on_change = self._ask_for_refit
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_stopping = True
        self._ask_for_refit()
        for thread in self._threads:
            thread.join()

    @property
    def error(self) -> str:
        return " ".join(self._errors.copy().values())

    @property
    def is_behind(self) -> bool:
        """Whether there are labels that the model has yet to learn from."""
        return not self.error and (self.opinion is None or self.opinion.revision != self._session.revision)

    def next_cards(self, count: int, passed: Collection[int]) -> list[Card]:
        """Return the open cards at the head of the queue, but not those `passed`. If it runs short, it is refilled."""
        opinion, statuses, self._passed = self.opinion, self._session.labels.statuses, set(passed)
        queue = opinion.queue if opinion else []
        cards = [x for x in queue if statuses[x.product] == Status.TO_DO and x.product not in self._passed]
        if len(queue) == QUEUE_LENGTH and len(cards) < 2 * count:
            self._ask_for_refit()
        return cards[:count]

    def caught_up(self) -> Opinion:
        """Wait for the opinion that has learnt from every name and label so far, on all that is encoded so far."""
        self._read_names()
        with self._changed:
            self._awaited = awaited = self._requests
            self._changed.notify_all()
            while not (self.opinion and self.opinion.number >= awaited):
                if self.error:
                    raise CzslError(self.error)
                self._changed.wait()
            return self.opinion

    def encode_all(self, on_progress: Callable[[int], object]) -> None:
        """Wait until every product is encoded, and report the count meanwhile."""
        while self._threads[0].is_alive():
            self._threads[0].join(0.2)
            on_progress(self.encoded)
        if self.error:
            raise CzslError(self.error)

    def save(self, folder: Path) -> None:
        from pipeline.labelling.saving import save_model

        with self._saving:
            save_model(self.learner, self.caught_up().tagging, folder)

    def _ask_for_refit(self) -> None:
        with self._changed:
            self._requests += 1
            self._changed.notify_all()

    def _encode(self) -> None:
        with self._session.lock:
            labelled = list(self._session.labels.given)
            is_open = self._session.labels.statuses == Status.TO_DO
        generator = np.random.default_rng(0)
        early = generator.permutation(np.flatnonzero(is_open))[:EARLY_CARDS].tolist()
        in_turn = itertools.chain(*itertools.zip_longest(early, generator.permutation(labelled).tolist()))

        def encode() -> None:
            for done in self.learner.encode(product for product in in_turn if product is not None):
                self.encoded = done
                self._ask_for_refit()
                with self._changed:  # the first refit may have names to read, and no card can come before that
                    self._changed.wait_for(lambda: self.opinion or self.error or self._is_stopping)
                if self._is_stopping:
                    break

        self._attempt("The photos cannot be encoded", encode)

    def _names(self) -> list[list[str]]:
        return [attribute.labels for attribute in self._session.labels.schema.attributes]

    def _keep_reading_names(self) -> None:
        """Read new names in full once there are cards to work on. Until then, a refit reads many of them roughly."""

        def is_due() -> bool:
            has_cards = self.opinion is not None and self.opinion.encoded >= min(self.total, EARLY_CARDS)
            return self._is_stopping or (has_cards and self._names() != self._names_read)

        while True:
            with self._changed:
                self._changed.wait_for(is_due)
            if self._is_stopping:
                return
            self._attempt("The names cannot be read", self._read_names)

    def _read_names(self) -> None:
        with self._reading:
            if self._names() != self._names_read:
                self._names_read, labels = self._names(), self._session.labels
                self.learner.backbone.read_names(labels.schema, labels.new_names)
                self._ask_for_refit()

    def _keep_fitting(self) -> None:
        answered = 0
        while True:
            with self._changed:
                while self._requests == answered:
                    self._changed.wait()
                answered = self._requests
            if self._is_stopping:
                return
            start = time.monotonic()
            self._attempt("The model cannot learn", functools.partial(self._refit, answered))
            if self.opinion and len(self.opinion.queue) == QUEUE_LENGTH:
                with self._changed:  # unless a label comes, the encoder gets the cores for a while
                    self._changed.wait_for(self._is_urgent, timeout=3 * (time.monotonic() - start))

    def _is_urgent(self) -> bool:
        is_awaited = self.opinion is not None and self._awaited > self.opinion.number
        return self._is_stopping or self.is_behind or is_awaited or self.encoded == self.total

    def _refit(self, number: int) -> None:
        with self._session.lock:
            labels, revision, encoded = self._session.labels, self._session.revision, self.encoded
            schema, given, statuses = labels.schema, dict(labels.given), labels.statuses
            random, rechecked = set(labels.random), set(labels.rechecked)
        tagging = self.learner.fit(schema, given, labels.new_names, hurry=True)
        skip = {*np.flatnonzero(statuses != Status.TO_DO).tolist(), *self._passed}
        suspects = dict.fromkeys(x.product for x in tagging.suspects() if x.product not in rechecked)
        _ = tagging.doubt  # it is computed here, so that no request waits for it
        self.opinion = Opinion(
            tagging,
            self.learner.queue(tagging, QUEUE_LENGTH, skip),
            list(suspects),
            tagging.confusions(),
            estimate(tagging, random, PRECISION),
            number,
            revision,
            encoded,
        )

    def _attempt(self, failure: str, work: Callable[[], None]) -> None:
        """Do the work. If it fails, the page says so, and labels can still be given and saved."""
        try:
            work()
            self._errors.pop(failure, None)
        except Exception as error:
            message = f"{failure}: {first_line(error)}."
            if self._errors.get(failure) != message:
                log.error("%s", message, exc_info=not isinstance(error, CzslError))
            self._errors[failure] = message
        with self._changed:
            self._changed.notify_all()


def _thread_for(job: Callable[[], None]) -> threading.Thread:
    """Return a thread that words its messages as this one does, and that a second Ctrl+C does not wait for."""
    return threading.Thread(target=contextvars.copy_context().run, args=[job], daemon=True)
