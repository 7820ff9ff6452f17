"""The transports of `openchrome check`.

The client's transports send only valid messages and forgive what comes back. These send any bytes,
keep what came back, and report each fault in its framing.
"""
