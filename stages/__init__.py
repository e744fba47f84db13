"""One module per DVC stage, and the `czsl-stage` program."""

from pipeline import old_names as old_names
