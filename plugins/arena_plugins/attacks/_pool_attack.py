"""The parameters that several attacks share, and the sampling of queries from a pool."""

from pydantic import Field

from arena import Attack, Inputs, Modality, Thief, Trainer
from arena_plugins.common.sampling import sample_indices


class ImitationAttack(Attack):
    """An attack whose copy is trained by the thief's recipe, with or without its augmentation."""

    augment: bool = Field(
        True, description="Train on augmented queries, with the answers to the original ones."
    )

    def get_trainer(self, thief: Thief) -> Trainer:
        """Return the trainer of the copy."""
        return thief.trainer if self.augment else thief.trainer.but(augment=False)


class PoolAttack(Attack):
    """An attack that queries existing inputs, and stops when its pool is spent."""

    pool: str | None = Field(None, description="Auxiliary task that supplies the queries.")

    def auxiliary_task(self, modality: Modality) -> str | None:
        return self.pool


class PoolImitationAttack(ImitationAttack, PoolAttack):
    """An attack that queries a pool, and trains its copy by the thief's recipe."""


def get_pool(thief: Thief) -> Inputs:
    """Return `thief.auxiliary` if it is set, else `thief.pool`."""
    return thief.pool if thief.auxiliary is None else thief.auxiliary


def sample_queries(thief: Thief, count: int) -> Inputs:
    """Return `count` distinct random inputs of the thief's pool, or all if it has fewer."""
    if thief.auxiliary is None:
        return thief.draw(count)
    return thief.auxiliary[sample_indices(thief.auxiliary, count, thief.rng)]
