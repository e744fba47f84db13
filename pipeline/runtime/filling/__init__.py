"""Fill the blank cells of a sheet: what `czsl-stage predict --fill` does. docs/filling.md has the rules."""
