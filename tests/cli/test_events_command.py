import argparse
import json

import pytest
from tracker_scenes import render_frame
from videos import write_video

from edgeface import Tracker
from edgeface.cli import events
from edgeface.io.video_source import VideoFrame
from edgeface.pipelines.events import EventEmitter


def test_events_are_printed_with_times_and_zones(tmp_path, capsys):
    path = write_video(tmp_path / "a.mp4", [render_frame((200, 100))] * 10 + [render_frame()] * 8)
    parser = argparse.ArgumentParser()
    events.add_arguments(parser)
    arguments = [str(path), "--memory", "15", "--zone", "door=0,0,1,0,0,1", "--zone", "500,0,640,480"]
    assert events.run_subcommand(parser.parse_args(arguments)) == 0
    arrival, departure = map(json.loads, capsys.readouterr().out.splitlines())
    assert (arrival["event"], departure["event"]) == ("arrive", "leave")
    assert 0.4 <= arrival["time"] <= 0.6 and departure["time"] == pytest.approx(
        departure["path"][-1][0] + 0.55, abs=0.05
    )
    assert (departure["track_id"], departure["zones"], len(departure["path"])) == (1, ["door"], 10)


@pytest.mark.parametrize("error_type", [ConnectionError, KeyboardInterrupt])
def test_every_arrival_gets_a_departure_if_the_source_fails(detector, error_type):
    def generate_frames():
        yield from (VideoFrame(render_frame((200, 100)), index / 5, index) for index in range(5))
        raise error_type

    records = []
    with pytest.raises(error_type):
        EventEmitter(Tracker(detector), records.append).track_frames(generate_frames())
    assert [record["event"] for record in records] == ["arrive", "leave"]


def test_an_outage_ends_the_visits_before_the_next_frame(detector):
    records = []
    emitter = EventEmitter(Tracker(detector), records.append)

    def generate_frames():
        for index in range(10):
            if index == 5:
                emitter.end_visits()
                assert [record["event"] for record in records] == ["arrive", "leave"]
            yield VideoFrame(render_frame((200, 100)), index / 5, index)

    emitter.track_frames(generate_frames())
    assert [(record["event"], record["track_id"]) for record in records[2:]] == [("arrive", 2), ("leave", 2)]
