"""A doorbell that publishes visits and snapshots by MQTT, and announces itself to Home Assistant.

It requires `pip install 'edgeface[video]' paho-mqtt`, and reads its settings from the environment, where other users
cannot see the passwords. docs/camera-service.md lists them, and doorbell.service is the systemd unit.
"""

import io
import json
import logging
import os
import queue
import signal
import sys
import threading
from datetime import UTC, datetime

from paho.mqtt import client as mqtt
from PIL import Image

import edgeface

DEVICE_ID = os.environ.get("DOORBELL_ID", "front_door")
EVENT_TOPIC, SNAPSHOT_TOPIC, STATUS_TOPIC = (f"edgeface/{DEVICE_ID}/{name}" for name in ("event", "snapshot", "status"))
DISCOVERY_TOPIC = f"homeassistant/device/edgeface_{DEVICE_ID}/config"
DISCOVERY_MESSAGE = {
    "device": {"identifiers": [f"edgeface_{DEVICE_ID}"], "name": DEVICE_ID.replace("_", " ").capitalize()},
    "origin": {"name": "edgeface", "sw_version": edgeface.__version__},
    "availability_topic": STATUS_TOPIC,
    "components": {
        "visitor": {
            "platform": "event",
            "unique_id": f"edgeface_{DEVICE_ID}_visitor",
            "name": "Visitor",
            "state_topic": EVENT_TOPIC,
            "event_types": ["arrive", "leave"],
        },
        "snapshot": {
            "platform": "image",
            "unique_id": f"edgeface_{DEVICE_ID}_snapshot",
            "name": "Last visitor",
            "image_topic": SNAPSHOT_TOPIC,
            "content_type": "image/jpeg",
        },
    },
}
MAX_QUEUED_MESSAGES = 100
SHUTDOWN_TIMEOUT = 5

logger = logging.getLogger("doorbell")


class Publisher:
    """A connection to the broker, which paho's thread restores whenever it is lost."""

    def __init__(self) -> None:
        self._status = "offline"
        self._status_lock = threading.Lock()
        self._connection_results: queue.Queue[mqtt.ReasonCode] = queue.Queue(1)
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.username_pw_set(os.environ.get("MQTT_USERNAME"), os.environ.get("MQTT_PASSWORD"))
        client.will_set(STATUS_TOPIC, "offline", retain=True)
        client.max_queued_messages_set(MAX_QUEUED_MESSAGES)
        client.reconnect_delay_set(max_delay=10)
        client.on_connect = self._announce_device
        client.on_connect_fail = lambda *_: logger.warning("cannot connect to the MQTT broker; retrying")
        client.connect_async(os.environ["MQTT_HOST"], int(os.environ.get("MQTT_PORT", 1883)))
        client.loop_start()
        if (result := self._connection_results.get()).is_failure:
            error_type = ConnectionError if result == "Server unavailable" else PermissionError
            raise error_type(f"the MQTT broker refused the connection: {result}")

    def set_status(self, status: str) -> None:
        """Publish "online" or "offline" if it has changed. At QoS 0, an outdated status is never queued."""
        with self._status_lock:
            if status != self._status:
                self._status = status
                self._client.publish(STATUS_TOPIC, status, retain=True)

    def publish_events(self, tracker: edgeface.Tracker) -> None:
        """Publish the tracker's arrivals and departures. A snapshot precedes its event, for automations that use it."""
        for event_type, visits in (("arrive", tracker.arrived), ("leave", tracker.left)):
            for visit in visits:
                Image.fromarray(visit.snapshot).save(jpeg := io.BytesIO(), "JPEG", quality=90)
                self._client.publish(SNAPSHOT_TOPIC, jpeg.getvalue(), qos=1, retain=True)
                event = {
                    "event_type": event_type,
                    "track_id": visit.track_id,
                    "time": datetime.now(UTC).isoformat(timespec="seconds"),
                    "duration": round(visit.duration, 1),
                }
                self._client.publish(EVENT_TOPIC, json.dumps(event), qos=1)
                logger.info("visitor %d: %s", visit.track_id, event_type)

    def close(self) -> None:
        """Wait until the broker has acknowledged the queued messages, and disconnect."""
        last_message = self._client.publish(STATUS_TOPIC, "offline", qos=1, retain=True)
        if last_message.rc == mqtt.MQTT_ERR_SUCCESS:
            last_message.wait_for_publish(SHUTDOWN_TIMEOUT)
        self._client.disconnect()
        self._client.loop_stop()

    def _announce_device(
        self, client: mqtt.Client, _userdata: object, _flags: object, result: mqtt.ReasonCode, _properties: object
    ) -> None:
        # A broker that restarts may lose its retained messages, so every connection repeats them.
        logger.info("MQTT connection: %s", result)
        if not result.is_failure:
            client.publish(DISCOVERY_TOPIC, json.dumps(DISCOVERY_MESSAGE), retain=True)
            with self._status_lock:
                client.publish(STATUS_TOPIC, self._status, retain=True)
        if self._connection_results.empty():
            self._connection_results.put(result)


def run_doorbell() -> None:
    """Publish the visits in front of the camera until the process is stopped."""
    tracker = edgeface.Tracker(edgeface.Detector(min_face=int(os.environ.get("MIN_FACE", 60))))
    publisher = Publisher()

    def end_visits(_cause: str = "") -> None:
        tracker.finish()
        publisher.publish_events(tracker)
        publisher.set_status("offline")

    try:
        with edgeface.VideoSource(os.environ["CAMERA"], wait_for_connection=True, on_outage=end_visits) as camera:
            for frame in camera:
                publisher.set_status("online")
                tracker.update(frame.rgb, timestamp=frame.timestamp)
                publisher.publish_events(tracker)
    finally:
        end_visits()
        publisher.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if missing_names := [name for name in ("CAMERA", "MQTT_HOST") if not os.environ.get(name)]:
        logger.error("set the environment variables %s", " and ".join(missing_names))
        sys.exit(os.EX_CONFIG)
    try:
        run_doorbell()
    except PermissionError as error:
        logger.error("%s", error)
        sys.exit(os.EX_CONFIG)  # The unit does not restart after this status, so no account gets locked.
