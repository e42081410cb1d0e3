"""The parameters, the candidates and the state of an attack that selects its queries in rounds."""

from typing import Annotated

from pydantic import Field

from arena import Answer, Inputs, Model, Oracle, Thief, Trainer
from arena_plugins.attacks._pool_attack import get_pool, sample_queries

RoundCount = Annotated[
    int, Field(ge=1, le=1000, description="Number of query batches; the first is random.")
]
Breadth = Annotated[int, Field(ge=1, le=1000, description="Candidate inputs per query.")]
Effort = Annotated[
    float,
    Field(
        gt=0,
        le=100,
        description="Total training steps between rounds, as a multiple of one full training run.",
    ),
]


def sample_candidates(thief: Thief, budget: int, candidates_per_query: int) -> Inputs:
    """Return up to `candidates_per_query * budget` distinct inputs, in random order."""
    pool_size = len(get_pool(thief))
    return sample_queries(thief, max(budget, min(candidates_per_query * budget, pool_size)))


def split_budget(budget: int, max_rounds: int) -> list[int]:
    """Split `budget` into at most `max_rounds` positive sizes that differ by at most 1."""
    round_count = min(max_rounds, budget)
    return [(budget + i) // round_count for i in reversed(range(round_count))]


class ActiveQuerySession:
    """The query history, and a surrogate of the victim that is used to select the next queries.

    Each update resumes the surrogate's training. The `update_count` updates together take `effort`
    times the steps of one training run on `query_count` rows.
    """

    def __init__(
        self, oracle: Oracle, trainer: Trainer, query_count: int, update_count: int, effort: float
    ) -> None:
        self._oracle, self._trainer = oracle, trainer
        total_steps = effort * trainer.steps(query_count)
        self._steps_per_update = max(round(total_steps / max(update_count, 1)), 1)
        self._input_batches: list[Inputs] = []
        self._answer_batches: list[Answer] = []
        self._surrogate: Model | None = None

    @property
    def inputs(self) -> Inputs:
        """All queried inputs, in query order."""
        self._input_batches = [self._trainer.modality.cat(self._input_batches)]
        return self._input_batches[0]

    @property
    def answer(self) -> Answer:
        """The oracle's answers to `inputs`."""
        return Answer.cat(self._answer_batches)

    def query_oracle(self, inputs: Inputs) -> Answer:
        """Return the oracle's answer to `inputs`, and append both to the history."""
        self._answer_batches.append(self._oracle.query(inputs))
        self._input_batches.append(inputs)
        return self._answer_batches[-1]

    def update_surrogate(self) -> Model:
        """Resume the surrogate's training on the whole history, and return the surrogate."""
        seed = self._trainer.seed + len(self._answer_batches)
        trainer = self._trainer.but(seed=seed).with_step_count(self._steps_per_update)
        self._surrogate = trainer.imitate(self.inputs, self.answer, model=self._surrogate)
        return self._surrogate

    def train_stolen_model(self) -> Model:
        """Train a new model on the whole history with the thief's recipe, and return it."""
        return self._trainer.imitate(self.inputs, self.answer)
