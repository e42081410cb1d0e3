"""A guard's verifier, with the control test that a tournament gives it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from arena.contracts.access import Access
from arena.contracts.answer import Answer
from arena.contracts.data import Inputs
from arena.contracts.defense import Deployment
from arena.contracts.errors import InputError
from arena.contracts.oracle import Suspect, Transcript
from arena.guard.bundle import Bundle
from arena.guard.context import GuardContext
from arena.guard.files import ComponentEntry
from arena.guard.suspects import SuspectModel
from arena.jobs import key_controls, verification
from arena.jobs.job import JobRef
from arena.jobs.transcripts import PackedTranscript
from arena.ownership.verdicts import (
    SuspectRow,
    Verdicts,
    format_assumption,
    make_control_row,
    make_pool_row,
)
from arena.planning.compatibility import format_fields, get_readable_fields
from arena.scoring.calibration import to_rankable_scores

FIRST_PROBE_COUNT = 100
"""The probes that reveal a suspect's fields, and whether it performs the guard's task."""
MIN_AGREEMENT_GAIN = 0.2
"""A suspect's agreement below this fraction of the range above chance causes a note."""


class GuardVerifier:
    """Prepares the verifier of `bundle` for the served deployment and for each control."""

    def __init__(self, bundle: Bundle) -> None:
        assert bundle.manifest.verifier is not None
        self._bundle, self._entry = bundle, bundle.manifest.verifier
        self._verifier, settings = bundle.verifier, bundle.load_file("verifier")
        self._context = context = GuardContext(bundle)
        self._seed, served = settings["seed"], bundle.load_deployment()
        self.model = served.model
        controls = [Deployment(served.defense, *control) for control in settings["controls"]]
        self._deployments = [
            context.add_deployment(f"deployment/{index}", deployment)
            for index, deployment in enumerate([served, *controls])
        ]
        self._pools: dict[str, list[JobRef[Any]]] = {}
        for index, (role, entry, state) in enumerate(settings["innocents"]):
            model = bundle.load_model(ComponentEntry(**entry), state)
            ref = context.add_artifacts(f"innocent/{index}", model=model)
            self._pools.setdefault(role, []).append(ref)
        references = [self._pools.pop(role, []) for role in ("reference", "reference-twin")]
        auxiliary = context.add_auxiliary(settings["auxiliary"])
        self._judges = []
        for index, ref in enumerate(self._deployments):
            sources = verification.ClaimSources(
                ref, bundle.training, references[0], references[1], bundle.victim_fields, auxiliary
            )
            with context.start_preparation(self._seed + 10 * index):
                if self._entry.calibration == "keys":
                    output = key_controls.prepare_key_verifier(
                        context, self._verifier, sources, self._entry.key_count
                    )
                else:
                    output = verification.prepare_verifier(context, self._verifier, sources)
            self._judges.append(context.add_output(f"judge/{index}", output))

    def verify_suspects(
        self, suspects: Iterable[tuple[str, SuspectModel]], log: Transcript | None
    ) -> Verdicts:
        """Return the verdict on each of `suspects`. `log` may lack its answers."""
        replay, alpha = self._add_replay(log) if log else None, self._bundle.manifest.alpha
        fields = get_readable_fields(self._verifier, self._bundle.victim_fields)
        rows, notes, row_count = [], [], 0
        read_fields: set[Access] = set()
        for name, model in suspects:
            probes = self._context.data.verify.inputs[:FIRST_PROBE_COUNT]
            answer = model.answer(probes)
            if missing := self._verifier.access - answer.fields:
                raise InputError(
                    f"The verifier '{self._verifier.name}' reads {format_fields(missing)}, and "
                    f"{name} gives only {format_fields(answer.fields)}. Set --kind or layer=."
                )
            notes += self._describe_disagreement(name, answer, probes)
            ref = self._context.add_artifacts("suspect", {"fields": answer.fields}, model=model)
            with self._context.start_job(self._seed + 3):
                rows.append(self._test_suspect(name, ref, fields & answer.fields, replay))
            read_fields |= fields & answer.fields
            row_count = max(row_count, len(model.row_hashes))
        if not rows:
            raise InputError("Expected at least one suspect, got none.")
        calibration, control_count = self._entry.calibration, len(rows[0]["control_scores"])
        return Verdicts(
            verifier=self._entry.label,
            fields=sorted(map(str, read_fields)),
            rows=row_count,
            alpha=alpha,
            calibration=calibration,
            suspects=rows,
            controls=[f"control/{index}" for index in range(control_count)],
            independent=[],
            references=[],
            more_needed=0,
            assumption=format_assumption(calibration, alpha, len(rows)),
            notes=notes,
        )

    def _test_suspect(
        self,
        name: str,
        ref: JobRef[Any],
        fields: frozenset[Access],
        replay: verification.Replay | None,
    ) -> SuspectRow:
        context, alpha = self._context, self._bundle.manifest.alpha

        def score_models(refs: list[JobRef[Any]], fields: frozenset[Access]) -> Any:
            output = verification.score_suspects(
                context, self._judges, refs, self._verifier.access, fields, replay
            )
            return np.array([to_rankable_scores(scores) for scores in output.record["scores"]])

        if self._entry.calibration == "controls":
            return make_control_row(name, score_models([ref], fields)[0], alpha)
        if self._entry.calibration == "keys":
            key_index, key_count = context.load_artifact(self._judges[0], "panel")
            log = key_controls.load_query_log(context, replay.theft) if replay else None
            suspect = Suspect(verification.StoredModel(context, ref), fields, log)
            scores = context.load_artifact(self._judges[0], "judge")(suspect)
            values = key_controls.validate_key_scores(scores, key_count)
            return make_control_row(name, np.roll(values, -key_index), alpha)
        # The innocents are read in the suspect's fields, so that they are comparable with it.
        score = float(score_models([ref], fields)[0, 0])
        rows = [
            make_pool_row(name, score, score_models(pool, fields)[:, 0], 0, alpha)
            for pool in self._pools.values()
        ]
        return max(rows, key=lambda row: row["p_value"] or 0)

    def _add_replay(self, log: Transcript) -> verification.Replay:
        """Add `log`, and each control's answers to it. Missing answers are replayed too."""
        context, modality = self._context, self._bundle.modality

        def add_transcript(answer: Answer) -> JobRef[Any]:
            no_indices = torch.empty(0, device=context.device)
            packed = PackedTranscript(no_indices, modality.pack(log.inputs), answer)
            return context.add_artifacts("theft", transcript=packed)

        theft, fields = add_transcript(log.answer), frozenset(self._verifier.log_access)
        if self._entry.calibration == "keys":
            return verification.Replay(theft, 0, None, fields)
        has_answers = bool(log.answer.fields)
        deployments = [None if has_answers else self._deployments[0], *self._deployments[1:]]
        with context.start_job(self._seed + 4):
            answers = verification.replay_transcript(context, theft, deployments, 1, fields)
        # No judge has the index -1, so then every judge reads replayed answers.
        victim_index = 0 if has_answers else -1
        return verification.Replay(
            theft, victim_index, context.add_output("replay", answers), fields
        )

    def _describe_disagreement(self, name: str, answer: Answer, probes: Inputs) -> list[str]:
        if Access.LABEL not in answer.fields or not self._bundle.modality.classes:
            return []
        labels = self.model.answer(probes).label
        agreement = float((answer.label == labels).double().mean())
        chance = float(labels.bincount().max()) / len(labels)
        if agreement >= chance + MIN_AGREEMENT_GAIN * (1 - chance):
            return []
        return [
            f"{name} gives the deployed model's label for only {agreement:.0%} of {len(labels)} "
            "probes. Check its input format and its class order: a mismatch hides a copy."
        ]
