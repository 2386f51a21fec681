"""Which publisher commands an arm. One does at a time, and another takes over only when told to."""

import math
from dataclasses import dataclass

from keyhole.guard.sensing import SILENCE_S

FORGET_S = 1.0  # a publisher that is silent this long starts afresh
MAX_MISSED = 200
MAX_SOURCES = 32


@dataclass(eq=False)
class Source:
    name: str
    topic: str
    sequence: int
    heard_s: float
    refused: bool = False


class Arbiter:
    """Jazzy's rclpy does not say who sent a message, but each publisher numbers its own, which tells them apart."""

    def __init__(self) -> None:
        self.owner: Source | None = None
        self.confused_until_s = -math.inf  # two publishers' numbers are too alike to tell apart
        self._sources: list[Source] = []
        self._count, self._handing_over = 0, False

    def admits(self, topic: str, sequence: int | None, now_s: float) -> bool:
        """Note a message, and say whether the arm is to obey it."""
        self._sources = [s for s in self._sources if now_s - s.heard_s < FORGET_S][-MAX_SOURCES:]
        source = self._identify(topic, sequence, now_s)
        if self._handing_over and source is not self.owner:
            if self.owner is not None:
                self.owner.refused = True
            self.owner, source.refused, self._handing_over = source, False, False
        elif source is not self.owner:
            # One that was refused stays so, or it would seize the arm the moment that the owner lets go.
            source.refused |= self.owner is not None and now_s - self.owner.heard_s < SILENCE_S
            self.owner = self.owner if source.refused else source
        return source is self.owner and now_s >= self.confused_until_s

    def take_over(self) -> None:
        """Give the arm to the next publisher heard that is not its owner."""
        self._handing_over = True

    def _identify(self, topic: str, sequence: int | None, now_s: float) -> Source:
        rivals = [s for s in self._sources if s.topic == topic]
        behind = rivals if sequence is None else [s for s in rivals if 0 < sequence - s.sequence <= MAX_MISSED]
        source = max(behind, key=lambda s: s.sequence, default=None)
        if source is None:
            self._count += 1
            source = Source(f"{topic} #{self._count}", topic, 0, now_s)
            self._sources.append(source)
        source.sequence, source.heard_s = sequence or 0, now_s
        alike = [s for s in rivals if s is not source and abs(s.sequence - source.sequence) <= 1]
        if self.owner in (source, *alike) and any(now_s - s.heard_s < SILENCE_S for s in alike):
            self.confused_until_s = now_s + FORGET_S
        return source
