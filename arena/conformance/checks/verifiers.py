"""Conformance checks for a verifier."""

from collections.abc import Callable
from statistics import median

import torch

from arena.conformance.checks.judges import compute_finite_score, validate_judge
from arena.conformance.fixtures import ModelRole, TaskFixture, make_rng
from arena.conformance.snapshots import assert_unchanged
from arena.conformance.violations import RuleViolationError
from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs
from arena.contracts.defense import Defense
from arena.contracts.oracle import Probe, Suspect, Transcript
from arena.contracts.verifier import Verifier
from arena.jobs.claims import Responder, build_claim

STRANGER_COUNT = 3
REFERENCE_COUNT = 3


def check_verifier(
    verifier: Verifier, fixture: TaskFixture, key_defense: Defense | None = None
) -> object:
    """Check `verifier`. `key_defense` creates the key that `verifier.needs_key` names, if any."""
    data, fields = fixture.data, fixture.get_field_sets(verifier)[0]
    if key_defense is None:
        deployment = fixture.make_undefended_deployment()
    else:
        deployment = key_defense.deploy(fixture.make_owner(key_defense))

    def query_service(inputs: Inputs) -> Answer:
        return fixture.query_deployment(deployment, inputs)

    def make_responder(answer_inputs: Callable[[Inputs], Answer]) -> Responder:
        return lambda query: answer_inputs(
            data.verify.inputs[: query.n] if isinstance(query, Probe) else query
        )

    def make_references(role: ModelRole) -> list[Responder]:
        if not verifier.references:
            return []
        indices = range(STRANGER_COUNT, STRANGER_COUNT + REFERENCE_COUNT)
        return [make_responder(fixture.get_model(role, index).answer) for index in indices]

    transcript = Transcript(data.public.inputs, query_service(data.public.inputs))
    claim = build_claim(
        modality=fixture.modality,
        deployment=deployment,
        owner_data=data.owner,
        verify_data=data.verify,
        trainer=fixture.make_trainer(7),
        rng=make_rng(8),
        victim=make_responder(deployment.model.answer),
        strangers=make_references("stranger"),
        twins=make_references("twin"),
        auxiliary=fixture.make_auxiliary_inputs(verifier),
    )
    with assert_unchanged("prepare()", {"the deployment": deployment, "the data": data}):
        judge = validate_judge(verifier.prepare(claim))
    stranger = fixture.get_model("stranger")
    log_fields = transcript.answer.fields & verifier.log_access
    log = Transcript(transcript.inputs, transcript.answer.only(log_fields))
    constant_answer = deployment.model.answer(data.owner.inputs[:1])

    def score_suspect(answer_inputs: Callable[[Inputs], Answer], description: str) -> float:
        suspect = Suspect(
            make_responder(answer_inputs), fields, log if verifier.reads_log else None
        )
        return compute_finite_score(judge, suspect, description)

    def repeat_constant_answer(inputs: Inputs) -> Answer:
        return constant_answer[torch.zeros(len(inputs), dtype=torch.int64, device="cpu")]

    with assert_unchanged("The judge", {"the log": transcript}):
        stranger_scores = [
            score_suspect(fixture.get_model("stranger", index).answer, "a stranger")
            for index in range(STRANGER_COUNT)
        ]
        copy_scores = [score_suspect(deployment.model.answer, "the deployed model")]
        if key_defense is not None and fields <= transcript.answer.fields:
            copy_scores.append(score_suspect(query_service, "the service"))
        edge_case_scores = [score_suspect(repeat_constant_answer, "a model with constant output")]
        if Access.EMBEDDING in fields:
            edge_case_scores.append(
                score_suspect(
                    lambda inputs: _truncate_embedding(stranger.answer(inputs)),
                    "a model with a different embedding width",
                )
            )
    if max(copy_scores) <= median(stranger_scores):
        problem = (
            f"A perfect copy scores {max(copy_scores):.3g}, no higher than the median of "
            f"independent models, {median(stranger_scores):.3g}."
        )
        raise RuleViolationError("sign", problem)
    return stranger_scores, copy_scores, edge_case_scores


def _truncate_embedding(answer: Answer) -> Answer:
    """Return `answer` without the last dimension of its embedding."""
    values = {field.value: answer.read(field) for field in answer.fields}
    return Answer(**values | {"embedding": answer.embedding[:, :-1]})
