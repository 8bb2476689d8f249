"""examples/doorbell_service.py, with a Mosquitto broker and an MJPEG camera that the tests start on loopback."""

import contextlib
import io
import json
import os
import queue
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest
from conftest import ROOT
from loopback_servers import QuietHandler, serve
from paho.mqtt import client as mqtt
from PIL import Image
from videos import crop_portrait

SERVICE_COMMAND = [sys.executable, ROOT / "examples/doorbell_service.py"]
TIMEOUT = 60


class Broker:
    """A Mosquitto process without persistence, for the user "me" with the password "SECRET"."""

    def __init__(self, executable, directory):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        subprocess.run(["mosquitto_passwd", "-b", "-c", directory / "passwords", "me", "SECRET"], check=True)
        # When it is started by root, Mosquitto would otherwise switch to a user who cannot read the directory.
        config = f"listener {self.port} 127.0.0.1\npassword_file {directory / 'passwords'}\nuser root\nlog_dest none\n"
        (directory / "mosquitto.conf").write_text(config)
        self._command = [executable, "-c", directory / "mosquitto.conf"]

    def start(self):
        self._process = subprocess.Popen(self._command)
        while self._process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        pytest.fail("Mosquitto did not start")

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def subscribe(self):
        """Yield a function that skips messages until one has the given topic and payload, and returns its payload."""
        messages, is_subscribed = queue.Queue(), threading.Event()
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.username_pw_set("me", "SECRET")
        client.on_message = lambda _client, _userdata, message: messages.put(message)
        client.on_subscribe = lambda *_: is_subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()

        def wait_for_message(topic, expected_payload=None):
            while True:
                message = messages.get(timeout=TIMEOUT)
                if mqtt.topic_matches_sub(topic, message.topic) and expected_payload in (None, message.payload):
                    return message.payload

        try:
            assert is_subscribed.wait(TIMEOUT)
            yield wait_for_message
        finally:
            client.disconnect()
            client.loop_stop()


@pytest.fixture
def broker(tmp_path):
    executable = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    if not executable and not os.environ.get("CI"):
        pytest.skip("requires Mosquitto")
    broker = Broker(executable, tmp_path)
    broker.start()
    yield broker
    broker.kill()


def create_environment(broker, camera_host, mqtt_password="SECRET"):
    settings = {"MQTT_HOST": "127.0.0.1", "MQTT_PORT": str(broker.port), "MQTT_USERNAME": "me", "no_proxy": "*"}
    return os.environ | settings | {"MQTT_PASSWORD": mqtt_password, "CAMERA": f"http://me:SECRET@{camera_host}/door"}


def test_service_survives_camera_and_broker_outages(broker, sample_image, detector):
    Image.fromarray(crop_portrait(sample_image)).save(jpeg := io.BytesIO(), "JPEG")
    is_camera_up = threading.Event()

    class Camera(QuietHandler):
        def do_GET(self):
            self.send_response(200 if is_camera_up.is_set() else 503)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            while is_camera_up.is_set():
                self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg.getvalue() + b"\r\n")
                time.sleep(0.05)

    def wait_for_event():
        event = json.loads(wait_for_message(components["visitor"]["state_topic"]))
        assert event["event_type"] in components["visitor"]["event_types"]
        return event["event_type"], event["track_id"]

    with contextlib.ExitStack() as stack:
        environment = create_environment(broker, stack.enter_context(serve(Camera)))
        service = stack.enter_context(subprocess.Popen(SERVICE_COMMAND, env=environment, stderr=subprocess.PIPE))
        stack.callback(service.kill)
        with broker.subscribe() as wait_for_message:
            discovery = json.loads(wait_for_message("homeassistant/device/+/config"))
            components, status_topic = discovery["components"], discovery["availability_topic"]
            assert discovery["device"]["identifiers"] and discovery["origin"]["name"]
            assert all({"platform", "unique_id"} <= component.keys() for component in components.values())
            assert wait_for_message(status_topic) == b"offline"
            is_camera_up.set()
            wait_for_message(status_topic, b"online")
            assert len(detector.detect(wait_for_message(components["snapshot"]["image_topic"]))) == 1
            assert wait_for_event() == ("arrive", 1)
            is_camera_up.clear()
            assert wait_for_event() == ("leave", 1)
            is_camera_up.set()
            assert wait_for_event() == ("arrive", 2)
        broker.kill()
        broker.start()
        with broker.subscribe() as wait_for_message:
            assert json.loads(wait_for_message("homeassistant/device/+/config")) == discovery
            wait_for_message(status_topic, b"online")
            service.terminate()
            while (event := wait_for_event()) == ("arrive", 2):
                pass  # QoS 1 repeats a message whose acknowledgment was lost with the broker.
            assert event == ("leave", 2)
            wait_for_message(status_topic, b"offline")
        log = service.communicate(timeout=TIMEOUT)[1]
    assert service.returncode == 0 and b"reconnected after" in log and b"SECRET" not in log


@pytest.mark.parametrize(("mqtt_password", "expected_error"), [("wrong", "Not authorized"), ("SECRET", "401")])
def test_rejected_credentials_end_the_service(broker, mqtt_password, expected_error):
    class Camera(QuietHandler):
        def do_GET(self):
            self.send_error(401)

    with serve(Camera) as host:
        environment = create_environment(broker, host, mqtt_password)
        service = subprocess.run(SERVICE_COMMAND, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    assert service.returncode == os.EX_CONFIG and expected_error in service.stderr and "SECRET" not in service.stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="requires systemd")
def test_unit_is_valid(tmp_path):
    unit = (ROOT / "examples/doorbell.service").read_text()
    assert f"RestartPreventExitStatus={os.EX_CONFIG}\n" in unit
    (tmp_path / "doorbell.service").write_text(unit.replace("/opt/doorbell/venv/bin/python", sys.executable))
    result = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "doorbell.service"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "doorbell.service" not in result.stderr
