"""The HTTP daemon: its routes, and who may use them."""
