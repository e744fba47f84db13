"""`python -m stages`, which is how `torchrun` starts `czsl-stage`."""

from stages.cli import main

if __name__ == "__main__":
    main(prog_name="czsl-stage")
