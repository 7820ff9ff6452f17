"""`python -m openchrome_ref`."""

from .cli import main

main()
