"""A victim that can only be queried, and whose answers are cached and counted."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import tenacity
import torch
from torch import Tensor
from torch.nn import functional as F

from arena.cache.row_cache import RowCache, RowCounter, get_active_store
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.backbone import Backbone
from arena.contracts.data import Inputs, Modality, select_rows
from arena.contracts.errors import AccessError, ExternalModelError
from arena.contracts.model import Edit, Model, Output
from arena.external.output_format import OutputFormat
from arena.external.predictions import get_estimator_attribute
from arena.external.predictor import Predictor
from arena.jobs.isolation import isolate_global_state

MIN_BLOCK_ROWS = 512
"""Rows are looked up in blocks of at least this size, which bounds the memory of their keys."""
FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 30
_URL_SECRET = re.compile(r"\?[^\s=]+=\S*|(?<=://)[^/\s]+@")
"""The query string or the credentials of a URL, which must not reach published results."""


class InputEncoder(Protocol):
    """Converts a task's inputs to what a prediction function expects."""

    @property
    def identity(self) -> object:
        """Plain values that, with a row's key, determine what the function receives."""

    def get_row_keys(self, inputs: Inputs) -> Sequence[bytes]:
        """Return a key for each of `inputs`."""

    def encode_inputs(self, inputs: Inputs, function: Callable[..., Any]) -> Any:
        """Return the argument of `function` for `inputs`."""


@dataclass(frozen=True)
class CallPolicy:
    """How a prediction function is called. None of these values changes an answer."""

    batch_size: int
    retries: int
    max_calls: int | None
    """The maximum number of rows ever sent to this version of the function from one store."""


class ExternalModel(Model):
    """Sends each distinct row to `predictor` once, and answers from the store thereafter."""

    def __init__(
        self,
        predictor: Predictor,
        version: str | None,
        encoder: InputEncoder,
        output_format: OutputFormat,
        policy: CallPolicy,
    ) -> None:
        super().__init__()
        self.predictor, self.encoder, self.output_format = predictor, encoder, output_format
        self.policy, self.version = policy, version
        self.counter = RowCounter("calls", predictor.state_hash, version)
        """The rows sent so far, including those of failed calls."""
        self._cache = RowCache(predictor.state_hash, version, encoder.identity, output_format)

    def forward(self, inputs: Inputs, edit: Edit | None = None) -> Output:
        answer, class_count = self.answer(inputs), len(self.output_format.labels)
        embedding = logits = torch.empty(len(inputs), 0, device=inputs.device)
        if Access.PROBS in answer.fields:
            logits = answer.probs.clamp_min(1e-30).log()
        elif Access.LABEL in answer.fields:
            logits = F.one_hot(answer.label, class_count).float().clamp_min(1e-30).log()
        if edit is not None and class_count:
            raise AccessError(f"{self.predictor.name} cannot classify an edited embedding.")
        if Access.EMBEDDING in answer.fields:
            embedding = answer.embedding if edit is None else edit(answer.embedding)
        return Output(embedding, logits)

    def answer(self, inputs: Inputs, *, is_first: bool = False) -> Answer:
        """Return the declared fields. `is_first` is as in `OutputFormat.encode_output`."""
        blocks = [
            self._cache.get_or_compute(
                self.encoder.get_row_keys(block),
                partial(self._send_rows, block, is_first),
                self.policy.batch_size,
            )
            for block in self._split_inputs(inputs)
        ]
        return self.output_format.decode_answer(torch.cat(blocks).to(inputs.device))

    def find_uncached_rows(self, inputs: Inputs) -> set[bytes]:
        """Return an identifier for each distinct row of `inputs` that `answer` would send."""
        keys = map(self.encoder.get_row_keys, self._split_inputs(inputs))
        return {row for block_keys in keys for row in self._cache.find_missing(block_keys)}

    def _split_inputs(self, inputs: Inputs) -> Iterator[Inputs]:
        batch_size = self.policy.batch_size
        size = batch_size * -(-MIN_BLOCK_ROWS // batch_size)
        return (inputs[start : start + size] for start in range(0, len(inputs), size))

    def _send_rows(self, block: Inputs, is_first: bool, indices: list[int]) -> Tensor:
        inputs = select_rows(block, torch.tensor(indices).to(block.device))
        # The job's random numbers must not depend on which rows are cached.
        is_job = get_active_store() is not None
        isolation = isolate_global_state(self.counter.read_count()) if is_job else nullcontext()
        with isolation, torch.no_grad():
            function = self.predictor.load_function(self.version)
            output = self._call_function(function, inputs)
        stated_names = get_estimator_attribute(function, "classes_")
        try:
            return self.output_format.encode_output(
                output, len(indices), stated_names, is_first=is_first
            )
        except (ValueError, TypeError) as error:
            name, kinds = self.predictor.name, ",".join(self.output_format.kinds)
            message = f"The output of {name} is invalid for returns={kinds}: {error}"
            raise ExternalModelError(message) from None

    def _call_function(self, function: Callable[..., Any], inputs: Inputs) -> Any:
        """Call `function`, with retries. Each attempt counts towards `max_calls` beforehand."""
        name, policy = self.predictor.name, self.policy

        def send_attempt() -> Any:
            argument = self.encoder.encode_inputs(inputs, function)
            if not self.counter.reserve_rows(len(inputs), policy.max_calls):
                raise ExternalModelError(
                    f"{name} has received {self.counter.read_count():,} rows, and {len(inputs):,} "
                    f"more would exceed max_calls={policy.max_calls}. Its answers are cached: "
                    "raise max_calls and run again to continue"
                )
            return function(argument)

        retrying = tenacity.Retrying(
            stop=tenacity.stop_after_attempt(policy.retries + 1),
            wait=tenacity.wait_exponential(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS),
            retry=tenacity.retry_if_exception(_is_retryable),
            reraise=True,
        )
        try:
            return retrying(send_attempt)
        except ExternalModelError:
            raise
        except Exception as error:
            raise ExternalModelError(
                f"A call of {name} with {len(inputs)} rows raised {describe_call_error(error)} "
                f"(retries={policy.retries}). Earlier answers are cached"
            ) from error


def describe_call_error(error: Exception) -> str:
    """Return the type and message of `error` on one line, without the secrets of any URL."""
    message = _URL_SECRET.sub("", " ".join(str(error).split()))
    return f"{type(error).__name__}: {message[:400].rstrip('.')}"


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, Exception) and not isinstance(error, ExternalModelError)


class ExternalBackbone(Backbone):
    """A victim without gradients or an architecture. Planning never queries it."""

    @abstractmethod
    def trained(self, modality: Modality, inputs: Inputs) -> ExternalModel:
        """Return the victim, without calling its prediction function."""

    def build(self, modality: Modality, inputs: Inputs) -> Model:
        raise TypeError(f"{self.name} can only be queried, so it cannot build an untrained model.")

    def capture_state(self) -> Self:
        """Return a copy whose `Predictor` parameters have their callables' present state."""
        predictors = {k: v for k, v in vars(self).items() if isinstance(v, Predictor)}
        return self.model_copy(update={k: v.capture_state() for k, v in predictors.items()})
