"""Score saved models on the same labelled photos: what `czsl-stage test` does. docs/comparing.md has the rules."""
