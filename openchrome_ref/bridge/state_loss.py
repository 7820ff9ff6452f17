"""Telling a host when a legacy upstream's session or process, and so its state, is gone.

The bridge opens a new session by itself. A call that writes must not run there unannounced,
because it may rely on what an earlier call has set up.
"""

import math

import trio

from ..client.connection import ClientConnection
from ..jsonrpc import INTERNAL_ERROR, RpcError


class StateLossGuard:
    """Follows one host's connections. It outlives those that the pool closes."""

    def __init__(self) -> None:
        self.may_have_state = False  # Whether a call that may write has used the current session.
        self._connection: ClientConnection | None = None
        self._is_unreported = False
        self._reported_at = -math.inf

    def note_connection(self, connection: ClientConnection) -> None:
        if connection is not self._connection:
            if self._connection and self._connection.has_session:
                self._is_unreported = True
            self._connection = connection
            self.may_have_state = False

    def note_call(self) -> None:
        self.may_have_state = bool(self._connection and self._connection.has_session)

    def note_closing(self) -> None:
        """Note that the bridge itself ends the session. An unused one is no loss."""
        self._is_unreported |= self.may_have_state
        self._connection = None
        self.may_have_state = False

    def predates_report(self, received_at: float) -> bool:
        """Whether the host sent a call of that time without knowing of a loss."""
        return self._is_unreported or received_at < self._reported_at

    def report(self, upstream_name: str) -> RpcError:
        """Return the error that tells the host. The calls that it sends afterwards will run."""
        if self._is_unreported:
            self._is_unreported = False
            self._reported_at = trio.current_time()
        return RpcError(
            INTERNAL_ERROR,
            f"The session with the upstream {upstream_name} was lost, and its state is gone. "
            "This call did not run. Set up again what it relies on, and then send it again",
            {"reason": "sessionLost"},
        )
