"""The adapter for the postprocessors of the Adversarial Robustness Toolbox (ART)."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from arena import Access, Answer, Defense, Deployment, InputError, Inputs, Predictor
from arena_plugins.common.art_support.adapter import ArtAdapter
from arena_plugins.common.art_support.runtime import seed_global_generators


class ArtDefense(Defense, ArtAdapter):
    """A postprocessor of the Adversarial Robustness Toolbox: `art-defense[method=Rounded]`.

    Departures: it is called on one query at a time. In its output, NaN and negative values become
    0, and each row is divided by its sum; a row of zeros becomes uniform.
    """

    name = "art-defense"
    access = {Access.PROBS}
    serves = {Access.LABEL, Access.PROBS}
    art_module = "art.defences.postprocessor"
    art_base = "art.defences.postprocessor.postprocessor.Postprocessor"

    @classmethod
    def read_arguments(cls, instance: Any) -> dict[str, Any] | None:
        try:
            names = cls.list_argument_defaults(type(instance))
            arguments = {name: getattr(instance, name) for name in names}
            recreated = type(instance)(**arguments)
        except Exception:  # Its attributes are not its constructor's arguments.
            return None
        return arguments if _hash_state(recreated) == _hash_state(instance) else None

    def validate_method(self) -> None:
        if not getattr(self.create_instance(), "apply_predict", True):
            raise ValueError("with apply_predict=False, ART never applies it to a prediction")

    def make_client_state(self, deployment: Deployment, rng: torch.Generator) -> Any:
        """Return the client's own instance of a user's class. ART's classes have no state."""
        if self.method.art_class.__module__.startswith(f"{self.art_module}."):
            return None
        with seed_global_generators(rng):
            return self.create_instance()

    def respond(self, deployment: Deployment, inputs: Inputs, rng: torch.Generator) -> Answer:
        return self._postprocess_rows(deployment.model.answer(inputs), deployment.state, rng)

    def serve(self, answer: Answer, rng: torch.Generator) -> Answer:
        return self._postprocess_rows(answer, None, rng)

    def _postprocess_rows(self, answer: Answer, postprocessor: Any, rng: torch.Generator) -> Answer:
        """Apply `postprocessor`, or a new instance if it is `None`, to each row of `answer`."""
        probs = answer.probs.numpy(force=True).copy()
        with seed_global_generators(rng):
            postprocessor = self.create_instance() if postprocessor is None else postprocessor
            # In a batch, ART's `ClassLabels` gives every row the labels of all rows.
            rows = [np.asarray(postprocessor(row[None])) for row in probs]
        expected_shape = (1, probs.shape[1])
        for row in rows:
            if row.shape != expected_shape or row.dtype.kind not in "biuf":
                raise InputError(
                    f"{self.method.name} must return numbers in the shape of its input, "
                    f"{expected_shape}; got {row.dtype} {row.shape}."
                )
        scores = np.concatenate(rows, dtype=np.float64)
        if np.isposinf(scores).any():
            raise InputError(f"{self.method.name} returned infinity as a probability.")
        return Answer(probs=torch.from_numpy(_normalize_rows(scores)).to(answer.probs))


def _normalize_rows(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `scores` as probabilities. NaN and negative values count as 0."""
    scores = np.fmax(scores, 0)
    scores += scores.sum(1, keepdims=True) == 0
    return scores / scores.sum(1, keepdims=True)


def _hash_state(instance: Any) -> str:
    return Predictor.from_value(partial(dict, sorted(vars(instance).items()))).state_hash
