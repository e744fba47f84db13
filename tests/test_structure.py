"""The shape of the code: imports run one way, and torch stays out of what does not need it."""

import ast
import functools
import graphlib
import subprocess
import sys

import pytest
from toys import ROOT

# A package may import from itself and from those before it.
LAYERS = [
    *(f"pipeline.{name}" for name in ("core", "data", "evaluation", "runtime", "encoders", "models", "training")),
    *("pipeline.labelling", "pipeline.review", "pipeline.reports"),
    *("stages.workspace", "stages.dvc", "stages.web", "stages.commands"),
]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("czsl", "pipeline", "stages")
    for path in (ROOT / package).rglob("*.py")
}
TORCH = {"torch", "torchvision", "transformers", "timm"}
# The only imports inside functions that are not there to keep torch out.
OTHER_LATE_IMPORTS = {
    # An optional dependency.
    ("pipeline.data.images.codecs", "pillow_heif"),
    # peft takes seconds to import, and only the mode `adapters` needs it.
    ("pipeline.training.adapters.tuned_dataset", "pipeline.training.adapters.tuning"),
    # Tagging must start quickly, and without the libraries that read tables and the hub.
    ("pipeline.evaluation.external_scores", "pipeline.evaluation.external_adaptation"),
    ("czsl.taggers", "pipeline.training.tagging.from_names"),
    ("stages.commands.chosen_model", "pipeline.training.tagging.from_names"),
    ("stages.commands.predict", "pipeline.data.names"),
    ("stages.commands.tag_job", "pipeline.runtime.sheet"),
    ("stages.commands.predict", "stages.commands.filling"),
}


@functools.cache
def imports_of(module):
    """Return the modules that it imports at its top, and those that it imports inside functions."""
    tree = ast.parse(FILES[module].read_text())
    late = {node for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) for node in ast.walk(x)}
    for_types = {
        node
        for x in ast.walk(tree)
        if isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"
        for node in ast.walk(x)
    }
    found = {False: set(), True: set()}
    for node in set(ast.walk(tree)) - for_types:
        if isinstance(node, ast.Import):
            found[node in late] |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            members = {f"{node.module}.{alias.name}" for alias in node.names}
            found[node in late] |= members & FILES.keys() or {node.module}
    return found[False], found[True]


def reached_from(module, with_late=False):
    """Return every module, ours or not, that importing this one imports."""
    reached, pending = {module}, [module]
    for name in pending:
        if name in FILES:
            at_top, late = imports_of(name)
            pending += (new := (at_top | late if with_late else at_top) - reached)
            reached |= new
    return reached


def needs_torch(module, with_late=False):
    return any(name.split(".")[0] in TORCH for name in reached_from(module, with_late))


def layer_of(module):
    return next((number for number, layer in enumerate(LAYERS) if f"{module}.".startswith(f"{layer}.")), None)


def test_every_module_of_the_library_and_the_program_lies_in_a_layer():
    outside = {name for name in FILES if layer_of(name) is None and not name.startswith("czsl.")}
    assert outside == {"pipeline.__init__", "stages.__init__", "stages.__main__", "stages.cli"}


def test_imports_run_one_way():
    imports = [(name, other) for name in FILES for other in set.union(*imports_of(name))]
    layered = [(name, other) for name, other in imports if None not in (layer_of(name), layer_of(other))]
    assert ("pipeline.runtime.tagger", "pipeline.core.errors") in layered
    assert [(name, other) for name, other in layered if layer_of(other) > layer_of(name)] == []


def test_no_two_modules_import_each_other():
    graphlib.TopologicalSorter({name: set.union(*imports_of(name)) for name in FILES}).prepare()


def test_the_library_knows_nothing_of_the_program():
    imported = {x.split(".")[0] for name in FILES if name.startswith("pipeline.") for x in reached_from(name, True)}
    assert "torch" in imported
    assert not imported & {"stages", "czsl", "click", "dvc", "ruamel"}


def test_an_import_inside_a_function_is_there_to_keep_torch_out():
    late = {(name, other) for name in FILES for other in imports_of(name)[1]}
    assert {(name, other) for name, other in late if needs_torch(name) or not needs_torch(other)} == OTHER_LATE_IMPORTS


def test_the_runtime_never_imports_torch():
    assert needs_torch("pipeline.training.tagging.opening", with_late=True)
    assert [name for name in FILES if name.startswith("pipeline.runtime.") and needs_torch(name, True)] == []


def test_no_command_and_no_stage_imports_torch_before_it_has_work_for_it():
    programs = [name for name in FILES if name.startswith(("stages.", "czsl.taggers", "czsl.__init__"))]
    assert {name.rpartition(".")[2] for name in programs if needs_torch(name)} == {
        "adapted_model",
        "inputs",
        "worker",
        "workspace_model",
    }


@pytest.mark.parametrize("theirs_first", [False, True])
def test_a_pipeline_py_beside_the_users_script_is_never_run_by_czsl(tmp_path, theirs_first):
    (tmp_path / "pipeline.py").write_text("print('theirs')")
    (tmp_path / "script.py").write_text("import pipeline\n" * theirs_first + "import czsl\nprint(czsl.load.__name__)")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=False)
    assert done.stdout == ("theirs\n" if theirs_first else "load\n")
    assert (f"{tmp_path / 'pipeline.py'} is already imported" in done.stderr) == theirs_first
