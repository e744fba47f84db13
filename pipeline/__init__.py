"""The library: tensors and tables in, tensors and tables out."""

from pipeline import old_names as old_names

__version__ = "0.2.0"  # docs/code.md says when to raise it
