"""Drives headless Chromium through the DevTools protocol on a pair of pipes, with no network."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess

import pytest

CHROMIUM_FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",
    "--no-first-run",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--window-size=1300,1000",
]
NETWORK_NAMESPACE_COMMAND = ["unshare", "--map-root-user", "--net"]
TIMEOUT_SECONDS = 120


class Browser:
    """One tab. `events` has the protocol's events so far."""

    def __init__(self, process):
        self._process, self._ids, self._buffer, self._session = process, itertools.count(1), b"", {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", targetId=target["targetId"], flatten=True)
        for domain in ("Page", "Runtime", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        message_id = next(self._ids)
        message = {"id": message_id, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._read_message()).get("id") != message_id:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open_file(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        self._wait_for_event("Page.loadEventFired")

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def drag_mouse(self, selector, start, end):
        """Drag between two points, given as fractions of the size of the element that `selector` matches."""
        left, top, width, height = self.evaluate(
            f"""{{ const element = document.querySelector({json.dumps(selector)});
            element.scrollIntoView({{ block: "center" }});
            const box = element.getBoundingClientRect(); [box.x, box.y, box.width, box.height] }}"""
        )
        for event_type, (x, y) in [("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)]:
            position = {"x": left + x * width, "y": top + y * height}
            self.call("Input.dispatchMouseEvent", type=event_type, **position, button="left", clickCount=1)

    def click_element(self, selector):
        self.drag_mouse(selector, (0.5, 0.5), (0.5, 0.5))

    def download_file(self, selector, directory):
        """Click an element, and wait until the download that it starts is complete in `directory`."""
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(directory), eventsEnabled=True)
        self.click_element(selector)
        self._wait_for_event("Browser.downloadProgress", state="completed")

    def _wait_for_event(self, method, **parameters):
        while not any(
            event["method"] == method and parameters.items() <= event["params"].items() for event in self.events
        ):
            self._read_message()

    def _read_message(self):
        while b"\0" not in self._buffer:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has exited"
            self._buffer += chunk
        text, self._buffer = self._buffer.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message


@contextlib.contextmanager
def open_browser(profile_directory):
    """Yield a `Browser`. Outside CI, skip the test if Chromium is not installed."""
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    can_isolate = subprocess.run([*NETWORK_NAMESPACE_COMMAND, "true"], capture_output=True).returncode == 0
    command = [
        *["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh"],  # the protocol uses descriptors 3 and 4
        *["timeout", str(TIMEOUT_SECONDS), *(NETWORK_NAMESPACE_COMMAND if can_isolate else [])],
        *["chromium", *CHROMIUM_FLAGS, f"--user-data-dir={profile_directory}"],
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes, start_new_session=True) as process:
        try:
            yield Browser(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
