"""The daemon as an OAuth resource server (2026-07-28, Authorization). It needs the extra `oauth`.

`resource` tells clients where to get a token. `admission` admits their JWTs: it has `claims` check
each against the issuer's `signing_keys`, and remembers the result until the token expires.
"""
