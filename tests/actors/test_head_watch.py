"""A head that blinks, and one that stays away."""

import socket

import pytest

from actors import ActorError, HeadWatch


def test_a_head_is_lost_only_once_it_has_stayed_away():
    now_s = 0

    def watch_for(seconds):
        nonlocal now_s
        for _ in range(seconds):
            now_s += 1
            watch.check()

    with socket.create_server(("127.0.0.1", 0)) as head:
        address = head.getsockname()
        watch = HeadWatch("{}:{}".format(*address), lambda: now_s)
        watch_for(60)
    for _ in range(3):
        watch_for(15)
        with socket.create_server(address):
            watch_for(5)
    with pytest.raises(ActorError, match="head of the Ray cluster has been lost"):
        watch_for(30)
