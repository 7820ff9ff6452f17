"""`python -m openchrome_ref`."""

from .cli.main import main

main()
