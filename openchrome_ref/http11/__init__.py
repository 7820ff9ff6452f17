"""An HTTP/1.1 server: keep-alive, pipelining, deadlines and streamed responses. Knows no MCP.

`server` accepts connections, and watches all their sockets with one selector. When a request's
head has arrived, its `connection` makes a job that gives the application an `Exchange`. Between
requests, a connection has no task.
"""

from .server import HttpServer, listen

__all__ = ["HttpServer", "listen"]
