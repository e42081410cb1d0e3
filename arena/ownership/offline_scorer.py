"""Runs a verifier plugin on saved outputs, through the same interface as in a tournament."""

import copy
from collections.abc import Sequence, Set
from typing import Any

import torch

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs, Modality
from arena.contracts.defense import Deployment
from arena.contracts.errors import InputError
from arena.contracts.oracle import Probe, Suspect
from arena.contracts.verifier import Verifier
from arena.jobs.claims import Responder, build_claim
from arena.jobs.judges import validate_score
from arena.ownership.output_validation import ModelOutputs
from arena.planning.compatibility import get_readable_fields


class SavedOutputModality(Modality):
    """The modality of inputs for which only the models' outputs are available."""

    name = "saved-output"


class UnavailableInput:
    """A placeholder for a claim field that saved outputs cannot supply. Using it raises.

    Args:
        verifier_name: The verifier to name in the `InputError`.
        requirement: The missing input, as the object of "The verifier needs".
        row_count: The result of `len()`. With `None`, `len()` raises too.
    """

    def __init__(self, verifier_name: str, requirement: str, row_count: int | None = None) -> None:
        self._message = (
            f"The verifier '{verifier_name}' needs {requirement}, so it cannot score saved "
            "outputs. Evaluate it in a tournament with `arena run`."
        )
        self._row_count = row_count

    def raise_error(self, *_: Any) -> Any:
        raise InputError(self._message)

    __call__ = __getitem__ = __iter__ = raise_error

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.raise_error()

    def __len__(self) -> int:
        return self.raise_error() if self._row_count is None else self._row_count


class OfflineScorer:
    """Prepares a verifier on one deployment's outputs, and scores all models on the same fields.

    Args:
        verifier: The verifier to prepare. It is copied, so deployments share no state.
        victim: The outputs of the claim's victim: the owner's model or a control.
        references: The outputs of the claim's strangers.
        shared_fields: The fields that all models have.
        claim_fields: The fields that the verifier receives from `victim` and `references`.
        class_count: The number of classes, or 0 if a model has no labels.
        seed: Seeds the row permutation and the verifier.
    """

    def __init__(
        self,
        verifier: Verifier,
        victim: ModelOutputs,
        references: Sequence[ModelOutputs],
        shared_fields: Set[Access],
        claim_fields: Set[Access],
        class_count: int,
        seed: int,
    ) -> None:
        self._verifier_name = verifier.name
        self._suspect_fields = get_readable_fields(verifier, shared_fields)
        self.queried_row_count = 0
        """The largest number of rows that the verifier has received from one query."""
        rng = torch.Generator().manual_seed(seed)
        # Shuffle the rows, because a probe selects a prefix and files are often sorted by class.
        self._row_permutation = torch.randperm(victim.row_count, generator=rng)

        def make_placeholder(requirement: str, row_count: int | None = None) -> Any:
            return UnavailableInput(verifier.name, requirement, row_count)

        if verifier.reads_log:
            make_placeholder("the service's query log").raise_error()
        claim = build_claim(
            modality=SavedOutputModality(class_count),
            deployment=Deployment(
                make_placeholder("the defense"),
                make_placeholder("the model itself"),
                make_placeholder(f"a defense's '{verifier.needs_key}' key"),
            ),
            owner_data=make_placeholder("the owner's training data"),
            verify_data=make_placeholder("the inputs themselves", victim.row_count),
            trainer=make_placeholder("to train models"),
            rng=rng,
            victim=self._make_responder(victim, claim_fields),
            strangers=[self._make_responder(model, claim_fields) for model in references],
            fields=claim_fields,
            auxiliary=make_placeholder("an auxiliary dataset"),
        )
        self._judge = copy.deepcopy(verifier).prepare(claim)

    def score_model(self, model: ModelOutputs) -> float:
        """Return the verifier's raw score for `model`; higher means more likely a copy."""
        suspect = Suspect(self._make_responder(model, self._suspect_fields), self._suspect_fields)
        try:
            return validate_score(self._judge(suspect))
        except FloatingPointError as error:
            raise InputError(
                f"The verifier '{self._verifier_name}' cannot score {model.name}. {error}"
            ) from None

    def _make_responder(self, model: ModelOutputs, fields: Set[Access]) -> Responder:
        """Return a function that answers probes with the saved `fields` of `model`."""

        def answer_probe(inputs: Inputs | Probe) -> Answer:
            if not isinstance(inputs, Probe):
                UnavailableInput(self._verifier_name, "answers to its own inputs").raise_error()
            self.queried_row_count = max(self.queried_row_count, min(inputs.n, model.row_count))
            return model.to_answer(self._row_permutation[: inputs.n], fields)

        return answer_probe
