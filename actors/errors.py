"""The ways in which hosting shards can fail."""

import copy
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

MOST_LOSSES = 3
"""How often the same work is done again because its node was lost."""


class ActorError(Exception):
    """The twin itself failed: an actor died or raised, a frame was malformed, or Ray broke."""


class ClusterError(Exception):
    """The Ray cluster that was asked for cannot be used."""


class FrameError(Exception):
    """A frame breaks the format, or holds a value that its receiver does not accept."""


class PeerLostError(ActorError):
    """An actor lost a peer. This is a symptom, reported only when no cause turns up."""


class NodeLostError(ActorError):
    """A node of the cluster was lost with its actors. The same work may succeed on others."""


def is_bad_input(error: Exception) -> bool:
    """Whether the error says that the user's input is at fault, by an attribute of this name."""
    return hasattr(error, "is_bad_input")


def as_actor_error(actor: str, cause: Exception) -> Exception:
    """An error with a one-line message. The traceback is a note, which survives pickling."""
    if is_bad_input(cause):
        return copy.copy(cause)
    error = ActorError(f"{actor} raised {type(cause).__name__}: {cause}")
    error.add_note("".join(traceback.format_exception(cause)))
    return error


def attempt(actor: str, work: Callable[..., Result], *args: Any) -> Result:
    """Do the work, and turn any exception into an ActorError that names the actor."""
    try:
        return work(*args)
    except ActorError:
        raise
    except Exception as cause:
        raise as_actor_error(actor, cause) from cause
