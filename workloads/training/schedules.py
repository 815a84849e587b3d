"""The orders in which the stages of a pipeline take their microbatches."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

Kind = Literal["forward", "backward", "inputs", "weights"]
"""A backward pass can be split: the gradients of its inputs now, and those of its weights later."""


class Pass(NamedTuple):
    """One microbatch going through one part of the model, in one direction."""

    part: int
    microbatch: int
    kind: Kind

    @property
    def backward(self) -> bool:
        return self.kind != "forward"

    @property
    def has_activations(self) -> bool:
        """Whether it exchanges activations or their gradients, and passes them on."""
        return self.kind != "weights"

    @property
    def has_gradients(self) -> bool:
        """Whether it adds to the gradients of the weights."""
        return self.kind in ("backward", "weights")


Turn = tuple[Pass, ...]
"""One pass, or two that hide each other's traffic."""


@dataclass(frozen=True)
class Schedule(ABC):
    pp: int
    vp: int
    microbatches: int

    @property
    @abstractmethod
    def parts(self) -> int:
        """The parts into which the model is cut."""

    @abstractmethod
    def stage_of(self, part: int, microbatch: int) -> int: ...

    @abstractmethod
    def turns(self, stage: int) -> Iterator[Turn]: ...

    @abstractmethod
    def refusal(self) -> str | None:
        """What it needs of the pipeline and its microbatches, if it lacks that."""

    def parts_on(self, stage: int) -> list[int]:
        ends = 0, self.microbatches - 1
        return [p for p in range(self.parts) if stage in (self.stage_of(p, end) for end in ends)]

    def mirror_of(self, stage: int) -> int:
        """The other stage that holds the same parts, or else this one."""
        return stage


class OneForwardOneBackward(Schedule):
    """Megatron's: forward passes fill the pipeline, and then each is followed by a backward one."""

    @property
    def parts(self) -> int:
        return self.pp * self.vp

    def stage_of(self, part: int, microbatch: int) -> int:
        return part % self.pp

    def refusal(self) -> None:
        return None

    def turns(self, stage: int) -> Iterator[Turn]:
        passes, later = self.microbatches * self.vp, self.pp - 1 - stage
        ahead = min(passes, later if self.vp == 1 else 2 * later + (self.vp - 1) * self.pp)
        for turn in range(passes + ahead):
            if turn < passes:
                yield (self._pass(stage, turn, "forward"),)
            if turn >= ahead:
                yield (self._pass(stage, turn - ahead, "backward"),)

    def _pass(self, stage: int, turn: int, kind: Kind) -> Pass:
        """A stage takes pp microbatches through one of its parts before it turns to the next."""
        visit, within = divmod(turn, self.pp)
        group, own = divmod(visit, self.vp)
        own = own if kind == "forward" else self.vp - 1 - own
        return Pass(own * self.pp + stage, group * self.pp + within, kind)


def _dual_words(depth: int, inner: int, microbatches: int) -> list[str]:
    """DualPipe's turns on a stage that has `depth` stages outside it and `inner` further in.

    A letter is a kind of pass, and a digit is the stage's earlier or later part. A `w` takes up the
    oldest `i` that has had none.
    """
    steady = ["f0 b1", "f1 b0"] * (microbatches - 2 * inner - depth - 1)
    if not inner:  # The innermost stage passes on its first two results one by one.
        steady[:1] = ["f0", "b1"]
    draining = [f"{'bi'[turn > depth]}{1 - turn % 2}" for turn in range(2 * depth + 2)]
    return [
        *["f0", "f0"] * inner,
        *["f0", "f1"] * (depth + 1),
        *["i1", "w", "f1"] * inner,
        *steady,
        *["b1", "f1 b0"] * inner,
        *draining,
        *["w", "i0"] * inner,
        *["w"] * (depth + 1),
    ]


class DualPipeV(Schedule):
    """Microbatches go up the stages and come down again, so that a stage holds two parts."""

    @property
    def parts(self) -> int:
        return 2 * self.pp

    def stage_of(self, part: int, microbatch: int) -> int:
        return min(part, self.parts - 1 - part)

    def refusal(self) -> str | None:
        if self.pp == 1 or self.vp > 1:
            return "needs parallel.pp above 1, and no vp"
        if self.microbatches < 2 * self.pp:
            return f"needs 2 x pp microbatches or more, and global_batch gives {self.microbatches}"
        return None

    def turns(self, stage: int) -> Iterator[Turn]:
        return self._turns(stage, self.microbatches, (0, 0))

    def _turns(self, depth: int, microbatches: int, firsts: tuple[int, int]) -> Iterator[Turn]:
        """Each of the two parts takes so many microbatches, which count from its own first."""
        parts, kinds = (depth, self.parts - 1 - depth), dict[str, Kind](f="forward", b="backward")
        taken, put_off = Counter[tuple[int, bool]](), deque[Pass]()

        def take(word: str) -> Pass:
            if word == "w":
                return put_off.popleft()._replace(kind="weights")
            kind, own = kinds.get(word[0], "inputs"), int(word[1])
            work = Pass(parts[own], firsts[own] + taken[own, kind == "forward"], kind)
            taken[own, kind == "forward"] += 1
            put_off.extend([work] * (kind == "inputs"))
            return work

        for words in _dual_words(depth, self.parts // 2 - 1 - depth, microbatches):
            yield tuple(map(take, words.split()))


class DualPipe(DualPipeV):
    """Half of the microbatches enter at each end, so two stages hold each part."""

    @property
    def parts(self) -> int:
        return self.pp

    def stage_of(self, part: int, microbatch: int) -> int:
        return part if microbatch < self.microbatches // 2 else self.mirror_of(part)

    def mirror_of(self, stage: int) -> int:
        return self.pp - 1 - stage

    def refusal(self) -> str | None:
        is_odd = self.pp % 2 or self.microbatches % 2
        sizes = f"not {self.pp} and {self.microbatches}"
        uneven = f"needs even numbers of stages and of microbatches, {sizes}"
        return super().refusal() or (uneven if is_odd else None)

    def turns(self, stage: int) -> Iterator[Turn]:
        half, depth = self.microbatches // 2, min(stage, self.mirror_of(stage))
        return self._turns(depth, half, (0, half) if depth == stage else (half, 0))


SCHEDULES: dict[str, type[Schedule]] = {
    "1f1b": OneForwardOneBackward,
    "dualpipe": DualPipe,
    "dualpipev": DualPipeV,
}
