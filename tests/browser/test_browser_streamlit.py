"""A whole job in a real Streamlit app, through the tools alone."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from browsing import hosting
from wire import free_port, until

APP = """
import streamlit as st

times = st.slider("Repeats", 1, 10, 1)
case = st.selectbox("Letter case", ["unchanged", "lower", "upper"])
if file := st.file_uploader("Source"):
    text = file.read().decode()
    result = (text if case == "unchanged" else getattr(text, case)()) * times
    st.write(f"Ready: {times} times, {case}")
    st.download_button("Get the result", result, file_name="result.txt")
"""
OPTIONS = {
    "server.address": "127.0.0.1",
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "browser.serverAddress": "127.0.0.1",  # Otherwise it asks the internet for its own address.
    "browser.gatherUsageStats": "false",
}


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    port = free_port()
    flags = [f"--{name}={value}" for name, value in (OPTIONS | {"server.port": port}).items()]
    command = [sys.executable, "-m", "streamlit", "run", "app.py", *flags]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | {"HOME": str(tmp_path)}
    ) as server:
        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


def test_a_file_is_uploaded_converted_and_downloaded(app, tmp_path):
    (tmp_path / "source.txt").write_text("Ada\n")
    with hosting("--allow-host", "127.0.0.1", cwd=tmp_path) as host:
        tab = host.open(app)
        tab.call("fill_form", fields={"Repeats": 3, "Letter case": "upper"}, waitForMs=30_000)
        tab.call("file_upload", selector="input[type=file]", filePaths=["source.txt"])
        tab.call("wait_for", type="text", value="Ready: 3 times, upper")
        result = tab.click("Get the result")
    path = Path(re.search(r"saved as (.*) \(resource", result)[1])
    assert path == tmp_path.resolve() / "openchrome-output/_operator/result.txt"
    assert path.read_text() == "ADA\n" * 3
