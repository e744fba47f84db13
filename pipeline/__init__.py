"""The library: tensors and tables in, tensors and tables out."""

from pipeline import old_names as old_names
