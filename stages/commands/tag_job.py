"""Tag photos or a sheet for `predict`, and print the tags."""

import csv
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.core.errors import counted
from pipeline.core.progress import progress_bar
from pipeline.core.settings.data import Columns, TableOptions
from pipeline.core.storage.atomic import atomic_file
from pipeline.data.listing import warn_of
from pipeline.evaluation.space import PairSpace
from pipeline.reports.review.tags_page import SUGGESTIONS, DoubtfulCards
from pipeline.runtime.columns import TagColumns
from pipeline.runtime.products import score_products
from pipeline.runtime.stream import each_image
from pipeline.runtime.sure_tags import SureTags
from pipeline.runtime.tagger import Tagger
from pipeline.runtime.tags import Tag, ranked_tags
from stages.commands.tag_output import Failures, print_tags

log = logging.getLogger(__name__)


@dataclass
class TagJob:
    """Prints the tags, and meanwhile gathers what the review page and the closing message need."""

    tagger: Tagger
    spaces: list[PairSpace]
    top_k: int
    unseen_share: float | None
    details: bool
    review: Path | None
    sure: SureTags | None = None
    failures: Failures = field(default_factory=Failures)
    doubtful: DoubtfulCards = field(default_factory=DoubtfulCards)
    tagged: int = 0
    unfamiliar: int = 0
    published: Counter[str] = field(default_factory=Counter)

    @property
    def ranks_needed(self) -> int:
        return max(self.top_k, SUGGESTIONS) if self.review else self.top_k

    def warn_of_missing_familiarity(self) -> None:
        model = self.tagger.model
        if (self.details or (self.review and not model.is_from_names)) and model.familiarity is None:
            log.warning(
                "No photo is marked as unfamiliar. That takes a model trained on eight photos or more, by this czsl."
            )

    def print_photos(self, paths: Sequence[Path]) -> None:
        schema = self.tagger.model.schema

        def tags() -> Iterator[Tag]:
            for batch in self.tagger.scored(each_image(paths), self.spaces, self.unseen_share, self.failures.add):
                for ranked in ranked_tags(batch, schema, self.spaces, self.ranks_needed):
                    self._note([ranked[0].image], "", ranked)
                    yield from self._to_print(ranked, 1)

        print_tags(tags(), TagColumns(schema, self.details))

    def print_sheet(self, path: Path, columns: Columns, tables: TableOptions) -> None:
        """Print the table with its products' tags added."""
        from pipeline.runtime.sheet import ProductSheet

        sheet, tags = ProductSheet(path, columns, tables, self.tagger.model.schema), {}
        log.info("%s: %s, with %s.", path, counted(len(sheet.products), "product"), sheet.described)
        warn_of(sheet.findings)
        unreadable = self.failures.under_entries(sheet.unmatched)
        photos = [product.photos for product in sheet.products]
        products = score_products(self.tagger, photos, self.spaces, self.unseen_share, unreadable)
        with progress_bar("tag", sum(map(bool, photos)), "product") as bar:
            for place, used_photos, scored in products:
                ranked = next(ranked_tags(scored, self.tagger.model.schema, self.spaces, self.ranks_needed))
                tags[place] = self._to_print(ranked, len(used_photos))
                self._note(used_photos, sheet.products[place].name, ranked)
                bar.update()
        rows = sheet.rows_with(tags, TagColumns(self.tagger.model.schema, self.details))
        csv.writer(sys.stdout, lineterminator="\n").writerows(rows)

    def say_what_was_sure(self) -> None:
        """Say on how many of the printed tags each attribute was sure enough."""
        if self.published:
            names = (attribute.name for attribute in self.tagger.model.schema.attributes if attribute.real_labels)
            shares = (
                f"'{name}' on {self.published[name]:,} ({self.published[name] / self.tagged:.0%})" for name in names
            )
            log.info("Of %s, these are sure enough: %s.", counted(self.tagged, "tag"), ", ".join(shares))

    def write_review(self, app_command: str) -> None:
        """Write the review page if one was asked for, and otherwise mention the unfamiliar photos."""
        if self.review and self.tagged:
            page = self.doubtful.page(self.tagger.model.schema, app_command, self.tagger.model.is_from_names)
            with atomic_file(self.review.resolve()) as partial:
                partial.write_bytes(page.html())
            log.info("Open %s to check the tags.", self.review)
        elif self.unfamiliar and not self.details:
            count = f"{self.unfamiliar:,}"
            log.info("%s of them are unlike the labelled photos. --details or --review shows which.", count)

    def _to_print(self, ranked: list[Tag], photos: int) -> list[Tag]:
        """Return the best tags or, for a precision, the sure labels of the very best."""
        if self.sure is None:
            return ranked[: self.top_k]
        tag = self.sure(ranked[0], photos)
        for name, cell in zip(self.tagger.model.schema.names, [*tag.states.values(), tag.object], strict=True):
            self.published[name] += bool(cell)
        return [tag]

    def _note(self, photos: Sequence[str], product: str, tags: Sequence[Tag]) -> None:
        self.tagged += 1
        self.unfamiliar += tags[0].unfamiliar
        if self.review:
            self.doubtful.add(photos, product, tags)
