"""How long to leave a drained socket alone. Waking up costs far more than parsing."""

from typing import Final

USUAL_PAUSE: Final = 0.25
LONGEST_PAUSE: Final = 1.0
_BACKLOG: Final = 64 * 1024  # The kernel holds this much without slowing the server.
_TICK: Final = 0.05
_CALM, _BUSY = 0.25, 0.6


class Pacer:
    """Pauses for the reader's pace, up to a quarter of a second, or up to one second under load.

    `now` is the clock, and `cpu` the time that this thread has worked.
    """

    def __init__(self, now: float, cpu: float) -> None:
        self._since, self._cpu = now, cpu
        self._received = 0
        self.drained = False

    def note_read(self, size: int, asked: int) -> None:
        self._received += size
        self.drained = size < asked

    def wake_time(self, pace: float, now: float, cpu: float) -> float:
        elapsed = max(now - self._since, 1e-3)
        load = (cpu - self._cpu) / elapsed
        strain = min(1.0, max(0.0, (load - _CALM) / (_BUSY - _CALM)))
        pause = min(pace, USUAL_PAUSE + strain * (LONGEST_PAUSE - USUAL_PAUSE))
        pause = min(pause, _BACKLOG * elapsed / max(self._received, 1))
        self._since, self._cpu, self._received = now, cpu, 0
        # Streams that wake on the same tick share one turn of the loop.
        return now + pause - ((now + pause) % _TICK if pause > _TICK else 0)
