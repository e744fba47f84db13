"""infer: store an open-world model's scores on val and test. For SAD-SP, its three parts before γ blends them.

With `transductive`, the file also holds the scores after adaptation to each split's unlabelled photos.
"""

import logging
from pathlib import Path
from typing import Any

from pipeline.core.storage.digests import file_digest
from pipeline.encoders.features.cache import open_cache
from pipeline.evaluation.blend import Blend
from pipeline.evaluation.results import TRANSDUCTIVE, TRANSDUCTIVE_PREFIX
from pipeline.evaluation.scores import SCORES, write_scores
from stages.workspace.freshness import checked_stamp
from stages.workspace.layout import Run, Workspace
from stages.workspace.scratch import made_once, publish, skip

log = logging.getLogger(__name__)


def infer(workspace: Workspace, run: Run) -> None:
    def make(result: Path) -> None:
        from pipeline.training.assumed_share import assumed_unseen_share
        from pipeline.training.open_world import TrainedOpenWorld
        from pipeline.training.transductive import Transduction
        from stages.dvc.inputs import open_dataset

        trained = TrainedOpenWorld.load(workspace.weights_file(run))
        about: dict[str, Any] = {
            "card": trained.metadata.as_plain(),
            "checkpoint": file_digest(workspace.weights_file(run)),
        }
        data = trained.dataset(open_dataset(workspace, run.dataset))
        about["unseen_share"] = assumed_unseen_share(trained, data.manifest)
        scores = trained.score(data)
        if data.params.transductive:
            source, blend = data.source(run.entry, trained.metadata), Blend.of(data.params.gamma2, data.params.gamma3)
            embeddings = open_cache(data.features).read()
            transduction = Transduction(trained.model, source, embeddings, data.manifest, scores, blend, run.seed)
            strength, adapted = transduction.scores()
            log.info("%s on %s adapts at test time with strength %g. %s", run.name, run.dataset, *strength)
            scores = scores | {TRANSDUCTIVE_PREFIX + split: adapted[split] for split in adapted}
            about[TRANSDUCTIVE] = strength._asdict()
        write_scores(result, scores, about)

    stamp = checked_stamp(workspace, "infer", run)
    if reason := workspace.manifest(run.dataset).why_no_open_world:
        skip(workspace, "infer", run, reason, stamp)
    else:
        publish(made_once(workspace, SCORES, stamp, make), SCORES, workspace.scores_file(run), stamp)
