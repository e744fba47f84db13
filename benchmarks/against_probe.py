"""Print, as CSV, how often the default model's tags are right beside those of a tuned logistic regression.

TABLE has the columns `image`, `state`, `object` and `split`. Both models train on all rows before the scored split, so
on train and val for test, and tag that split. A pair is new if no training row shows it. The regression has one model
for each label on the standardised embedding, with the C that is best on a fifth of the training rows.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.preprocessing import StandardScaler

import czsl
from pipeline.core.storage.caches import user_cache

LABELS = ["state", "object"]
STRENGTHS = (0.003, 0.01, 0.03, 0.1)


def probe_tags(train: np.ndarray, labels: pd.DataFrame, scored: np.ndarray) -> pd.DataFrame:
    scaler, holdout = StandardScaler().fit(train), ShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(LogisticRegression(tol=1e-3, max_iter=300), {"C": STRENGTHS}, cv=holdout)
    train, scored = scaler.transform(train), scaler.transform(scored)
    return pd.DataFrame({name: search.fit(train, labels[name]).predict(scored) for name in LABELS})


def figures(tags: pd.DataFrame, truth: pd.DataFrame, is_known: np.ndarray) -> dict[str, float]:
    right = tags[LABELS] == truth[LABELS]
    both = right.all(axis=1)
    shares = {"Known pairs": both[is_known].mean(), "New pairs": both[~is_known].mean()}
    shares |= {f"Mean over {name}s": right[name].groupby(truth[name]).mean().mean() for name in LABELS}
    return {name: round(100 * share, 1) for name, share in shares.items()}


@click.command(help=__doc__)
@click.argument("table", type=click.Path(exists=True, path_type=Path))
@click.option("--backbone", required=True, help="A hub name.")
@click.option("--fast", is_flag=True)
@click.option("--size", type=int, help="The side in pixels at which a ResNet reads the photos.")
@click.option("--split", type=click.Choice(["val", "test"]), default="test", show_default=True)
def main(table: Path, backbone: str, fast: bool, size: int | None, split: str) -> None:
    rows = pd.read_csv(table, keep_default_na=False)
    rows["image"] = [str(table.absolute().parent / image) for image in rows["image"]]
    train = rows.loc[rows["split"].isin(["train", "val"] if split == "test" else ["train"]), ["image", *LABELS]]
    scored = rows[rows["split"] == split].reset_index()
    is_known = pd.MultiIndex.from_frame(scored[LABELS]).isin(pd.MultiIndex.from_frame(train[LABELS]))
    extract = {"backbone": backbone, "fast": fast} | ({"resize": size, "crop": size} if size else {})
    tagger = czsl.train(train, cache=user_cache(), extract=extract)
    train_embeddings, scored_embeddings = (tagger.embed(list(part["image"])) for part in (train, scored))
    tags = {
        "czsl": pd.DataFrame(tagger.predict(list(scored["image"]))),
        "logistic regression": probe_tags(train_embeddings, train, scored_embeddings),
    }
    results = [{"Model": model} | figures(own, scored, is_known) for model, own in tags.items()]
    click.echo(pd.DataFrame(results).to_csv(index=False), nl=False)


if __name__ == "__main__":
    main()
