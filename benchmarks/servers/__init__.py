"""The server programs that are measured. Each runs in a process of its own.

The peers run as scripts, with the packages that `requirements.txt` and `package.json` pin.
"""
