"""Load the user's model files, and check every model that params.yaml names."""

import importlib.util
import sys

from pipeline.errors import CzslError
from pipeline.settings.params import ORIGIN
from pipeline.settings.registry import episodic_entry, model_entry
from pipeline.storage.digests import file_digest
from stages.workspace.layout import Workspace


def plugin_digests(workspace: Workspace) -> list[str]:
    return [file_digest(workspace.resolve(name)) for name in workspace.params.plugins]


def load_plugins(workspace: Workspace) -> None:
    for name in workspace.params.plugins:
        path = workspace.resolve(name)
        spec = importlib.util.spec_from_file_location(f"czsl_plugin_{path.stem}", path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise CzslError(f"{ORIGIN}: plugins: {path} is not a Python file. Correct its path.")
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def check_models(workspace: Workspace) -> None:
    params = workspace.params
    for settings in (params, *map(params.for_dataset, params.overrides)):
        for key, names, find, read in (
            ("models", params.models, model_entry, settings.open_world),
            ("train.models", settings.train.models, model_entry, settings.open_world),
            ("episodic_models", params.episodic_models, episodic_entry, settings.episodic),
            ("train_episodic.models", settings.train_episodic.models, episodic_entry, settings.episodic),
        ):
            for name in names:
                try:
                    entry = find(name)
                except CzslError as error:
                    raise CzslError(f"{ORIGIN}: {key}: {error}") from error
                read(name, entry)
