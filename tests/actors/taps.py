"""Samples the traffic between Ray actors, by wrapping the codec inside each."""

from collections import namedtuple
from functools import partial

from actors.local import copy_batch

SentBatch = namedtuple("SentBatch", "peer round batch")
ReceivedFrame = namedtuple("ReceivedFrame", "peer round frame")
Tap = namedtuple("Tap", "sent received")


def tap(group, limit):
    """Has each actor keep the first batches that it sends and frames it receives, none empty."""
    _in_each_actor(group, partial(_install, limit))


def tapped(group):
    return _in_each_actor(group, lambda host: host.tap)


def _in_each_actor(group, work):
    return group._ask_each(dict.fromkeys(group._everyone, work))


def _install(limit, host):
    exchange = host._exchange
    sent, received = host.tap = Tap([], [])

    def encoding(encode, peer, round_, lower_bound, batch):
        if batch is not None and batch.size and len(sent) < limit:
            sent.append(SentBatch(peer, round_, copy_batch(batch)))
        return encode(round_, lower_bound, batch)

    def decoding(decode, frame, peer, count):
        if len(received) < limit:
            received.append(ReceivedFrame(peer, exchange._round, bytes(frame)))
        return decode(frame, peer, count)

    for peer, encoder in exchange._encoders:
        encoder.encode = partial(encoding, encoder.encode, peer)
    exchange._decoder.batch = partial(decoding, exchange._decoder.batch)
