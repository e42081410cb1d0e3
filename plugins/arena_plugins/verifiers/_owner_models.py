"""Copies and independent models that the owner trains to prepare a fingerprint."""

from arena import Access, Answer, Claim, Model, Trainer


def make_short_trainer(claim: Claim, index: int, effort: float) -> Trainer:
    """Return a trainer with the randomized recipe `index`, and `effort` times the steps."""
    trainer = claim.trainer.varied(claim.trainer.seed + index)
    recipe = trainer.recipe
    return trainer.but(epochs=recipe.epochs * effort, min_steps=round(recipe.min_steps * effort))


def extract_copy(claim: Claim, answer: Answer, index: int, effort: float) -> Model:
    """Imitate `answer` to the `verify` inputs: its labels, and probabilities if `index` is odd."""
    preferred_fields = {Access.LABEL, Access.PROBS} if index % 2 else {Access.LABEL}
    if available_fields := preferred_fields & answer.fields:
        answer = answer.only(available_fields)
    return make_short_trainer(claim, index, effort).imitate(claim.verify.inputs, answer)


def extract_own_copies(claim: Claim, count: int, effort: float) -> list[Model]:
    """Return `count` copies of the deployment."""
    answer = claim.deployment.answer(claim.verify.inputs, claim.rng)
    return [extract_copy(claim, answer, index, effort) for index in range(count)]
