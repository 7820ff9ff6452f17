"""The errors that fail one case for one contender, while the rest of the run goes on."""


class ContenderError(Exception):
    """A contender refused the work, answered wrongly or did not answer."""


# OSError is a broken connection, and ValueError a reply that cannot be parsed.
FAILURES = (ContenderError, OSError, ValueError)
