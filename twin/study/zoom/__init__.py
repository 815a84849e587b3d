"""One moment of a hybrid run, replayed packet by packet."""

from twin.study.zoom.study import Request, ZoomWatcher, zoom

__all__ = ["Request", "ZoomWatcher", "zoom"]
