"""The code that a result depends on: some modules, and all of ours that they import. Nothing is run to find it."""

import ast
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).parents[2]
# These only resolve params, choose the modules and report. A stamp holds the values that they give, and not their text.
NOT_FOLLOWED = (
    *("pipeline.settings", "pipeline.models.options", "pipeline.models.registry", "pipeline.encoders.registry"),
    *("pipeline.errors", "pipeline.progress", "stages.workspace", "stages.launch"),
)


def code_digests(modules: Iterable[str], unused: Iterable[str] = (), plugins: Iterable[Path] = ()) -> dict[str, str]:
    """Each file's digest, by a name that is the same wherever it lies. The packages in `unused` are left out.

    A plugin's imports are followed into its own folder too.
    """
    left_out, digests = tuple(f"{name}." for name in (*NOT_FOLLOWED, *unused)), {}

    def follow(module: str, folder: Path) -> None:
        ours = module.startswith(("pipeline.", "stages."))
        if not f"{module}.".startswith(left_out) and (ours or folder != ROOT):
            place = (folder := ROOT if ours else folder) / module.replace(".", "/")
            for path in filter(Path.is_file, (Path(f"{place}.py"), *([] if ours else [place / "__init__.py"]))):
                add(path, folder)

    def add(path: Path, folder: Path) -> None:
        if (name := path.relative_to(folder).as_posix()) not in digests:
            digests[name] = hashlib.sha256(source := path.read_bytes()).hexdigest()[:16]
            for module in _imports(source, name.rpartition("/")[0].replace("/", ".")):
                follow(module, folder)

    for module in modules:
        follow(module, ROOT)
    for plugin in plugins:
        add(plugin, plugin.parent)
    return dict(sorted(digests.items()))


@functools.cache
def _imports(source: bytes, package: str) -> list[str]:
    """All that might be a module, in functions too. Imports that only a type checker runs are left out."""
    pending, names = list[ast.AST](ast.parse(source).body), []
    for node in pending:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, [package.rsplit(".", node.level - 1)[0] * bool(node.level), node.module]))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
        elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
            pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
    return names
