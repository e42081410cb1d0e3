"""A guard's monitor, with the calibration that a tournament gives it."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from arena.cache.serialization import copy_by_pickling
from arena.contracts.oracle import Transcript
from arena.guard.bundle import Bundle
from arena.guard.context import GuardContext
from arena.jobs import monitoring
from arena.jobs.benign_clients import BenignClients, Client
from arena.jobs.job import JobRef
from arena.jobs.monitor_windows import get_prefix_lengths, sample_window_ends
from arena.planning.compatibility import get_readable_fields
from arena.scoring.calibration import compute_alarm_thresholds, find_first_alarms
from arena.tables.raw import ClientKind

REFERENCE_TOLERANCE = 0.05
"""The largest drift of a stored score, in standard deviations of the benign clients' scores."""


class ClientCheck(NamedTuple):
    """The result of `Guard.check_client`."""

    is_suspicious: bool
    queries: int
    """The query count at the first alarm, else at the last checkpoint, else 0."""
    score: float | None
    threshold: float | None
    """The calibrated value that `score` must exceed."""


class FreshJudgeContext(GuardContext):
    """Gives each client a new judge, as the store does."""

    def load_artifact(self, ref: JobRef[Any], name: str = "model") -> Any:
        artifact = super().load_artifact(ref, name)
        if name != "judge":
            return artifact
        return copy_by_pickling(artifact, self.shared, self.device)


class GuardMonitor:
    """Prepares the monitor of `bundle`. `settings` is the value in `monitor.safetensors`."""

    def __init__(self, bundle: Bundle, settings: dict[str, Any]) -> None:
        self._context = context = FreshJudgeContext(bundle)
        self._alpha, self._seed = bundle.manifest.alpha, settings["seed"]
        self._fields = get_readable_fields(bundle.monitor, bundle.served_fields)
        self._budget, rng = bundle.manifest.budget, context.make_generator(self._seed)
        self._window_ends = sample_window_ends(self._budget, context.data.capacity, rng)
        self._clients = tuple(
            Client(role, ClientKind(kind), number, seed)
            for role, kind, number, seed in settings["clients"]
        )
        self._deployment = context.add_deployment("deployment", bundle.load_deployment())
        auxiliary = context.add_auxiliary(settings["auxiliary"])
        with context.start_preparation(self._seed):
            output = monitoring.prepare_monitor(
                context, bundle.monitor, self._deployment, self._fields, auxiliary
            )
        self._judge = context.add_output("judge", output)
        reference_scores = self._score_clients(self._clients[:1], None)[0]
        scores = settings.get("scores")
        if scores is not None:
            drift = np.abs(reference_scores - settings["reference_scores"])
            if (drift > REFERENCE_TOLERANCE * scores.std(0) + 1e-9).any():
                warnings.warn(
                    "The monitor scores differently than when the guard was exported, so it is "
                    "calibrated again. The software or the device differs.",
                    stacklevel=2,
                )
                scores = None
        if scores is None:
            with context.start_job(self._seed + 1):
                answers = monitoring.answer_public_inputs(context, self._deployment, self._fields)
            scores = self._score_clients(self._clients, context.add_output("answers", answers))
        self.calibration = {"scores": scores, "reference_scores": reference_scores}
        roles, kinds = np.array([client[:2] for client in self._clients]).T
        self._scale = scores[roles == "scale"]
        self._pools = [scores[(roles == "calibration") & (kinds == kind)] for kind in set(kinds)]

    def check_log(self, log: Transcript | None) -> ClientCheck:
        """Test the last `budget` queries of `log` at each checkpoint that they reach."""
        recent, (length, *later_ends) = log[-self._budget :] if log else None, self._window_ends
        checkpoints = get_prefix_lengths(length) + later_ends
        reached = [end for end in checkpoints if recent and end <= len(recent)]
        if not (recent and reached):
            return ClientCheck(False, 0, None, None)
        with self._context.start_job(self._seed + 2):
            scores = monitoring.score_checkpoints(
                self._context, self._judge, recent, self._fields, reached, length
            )
        padded = np.array([scores + [-np.inf] * (len(checkpoints) - len(scores))])
        alarm_index = int(find_first_alarms(padded, self._pools, self._scale, self._alpha)[0])
        threshold = compute_alarm_thresholds(self._pools, self._scale, self._alpha)[: len(scores)]
        return ClientCheck(
            alarm_index >= 0,
            reached[alarm_index],
            scores[alarm_index],
            float(threshold[alarm_index]),
        )

    def _score_clients(self, clients: tuple[Client, ...], answers: JobRef[None] | None) -> Any:
        benign = BenignClients(self._deployment, answers, clients)
        with self._context.start_job(self._seed + 2):
            output = monitoring.score_clients(
                self._context, self._judge, benign, self._fields, self._budget
            )
        return np.array(output.record)
