"""A plugin whose attack injects each kind of job failure."""

import math
import os
import signal
import time
from pathlib import Path

import torch

from arena import Access, Attack, hookimpl


class Faulty(Attack):
    """Injects `fault`, then extracts like `copycat`."""

    name = "faulty"
    access = {Access.LABEL}
    fault: str
    marker: str = ""

    def steal(self, oracle, thief):
        marker = Path(self.marker)
        if self.fault == "raise":
            raise KeyError("oops")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault == "hang":
            time.sleep(120)
        if self.fault == "nan":
            thief.trainer.fit(thief.pool, lambda m, x, rows: m(x).logits.sum() * math.nan)
        if self.fault.endswith("once") and not marker.exists():
            marker.with_suffix(".new").write_text(str(os.getppid()))
            marker.with_suffix(".new").replace(marker)
            if self.fault == "memory-once":
                raise torch.OutOfMemoryError("out of memory")
            time.sleep(120)
        inputs = thief.draw(oracle.budget)
        return thief.trainer.imitate(inputs, oracle.query(inputs))


@hookimpl
def arena_attacks():
    return [Faulty]
