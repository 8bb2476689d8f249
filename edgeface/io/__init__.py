"""Images, videos, cameras and streams."""
