"""Face tracking in video, and the visits that it reports."""

from edgeface.tracker.face_tracker import Tracker
from edgeface.tracker.visits import Visit

__all__ = ["Tracker", "Visit"]
