"""The result of an ownership test, and its text and JSON formats."""

import dataclasses
import json
import textwrap
from dataclasses import dataclass
from typing import TypedDict

from arena.report.formatting import strip_control_characters
from arena.scoring.calibration import (
    Floats,
    compute_control_p_values,
    compute_p_values,
    is_significant,
)
from arena.tables.column_types import Calibration


class SuspectRow(TypedDict):
    """The test result for one suspect."""

    suspect: str
    score: float
    p_value: float | None
    """`None` if there are no controls and too few independent models."""
    accused: bool
    """Whether `p_value` is at most alpha. It is evidence of copying only with controls."""
    verdict: str
    control_scores: list[float]
    """The suspect's score by each control's verifier, in the order of `Verdicts.controls`."""


class IndependentRow(TypedDict):
    """The score of one independent model."""

    model: str
    score: float
    p_value: float | None
    """The model's p-value in the control test; `None` without controls."""


@dataclass(frozen=True, kw_only=True)
class Verdicts:
    """The result of `verify`. `str()` formats it as a report.

    `suspects` and `independent` are lists of dicts that `pandas.DataFrame` accepts.
    """

    verifier: str
    fields: list[str]
    """The output fields that the verifier received from each suspect and independent model."""
    rows: int
    """The number of inputs that the verifier used."""
    alpha: float
    calibration: Calibration
    """What the p-values rank: the owner among `controls`, or a suspect in the independent pool."""
    suspects: list[SuspectRow]
    controls: list[str]
    """The names of the controls."""
    independent: list[IndependentRow]
    """The calibration pool or, with controls, a held-out check of false accusations."""
    references: list[str]
    """The names of the models that the verifier was fitted on, which are not in `independent`."""
    more_needed: int
    """The number of additional independent models that a p-value requires; 0 if there is one."""
    assumption: str
    notes: list[str]

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), indent=2)

    def __str__(self) -> str:
        scores = [row["score"] for row in self.independent]
        summary = f"Verifier {self.verifier}, on {', '.join(self.fields)} for {self.rows:,} inputs."
        if self.calibration == "keys":
            summary += f" Calibration: keys, {len(self.controls)} other key(s) on the same model."
        elif self.controls:
            summary += f" Calibration: controls, {len(self.controls)} retrained model(s)."
        else:
            summary += " Calibration: pool, without controls."
        if scores:
            summary += f" {len(scores)} independent model(s) score {_format_range(scores)}."
        if p_values := [row["p_value"] for row in self.independent if row["p_value"] is not None]:
            accused_count = is_significant(p_values, self.alpha).sum()
            summary += f" As a held-out check, the same test accuses {accused_count} of them."
        paragraphs = [_wrap_paragraph(summary)]
        for row in self.suspects:
            p_value_text = "no p-value" if row["p_value"] is None else f"p = {row['p_value']:.4g}"
            if row["control_scores"]:
                p_value_text += f" (controls score it {_format_range(row['control_scores'])})"
            heading = strip_control_characters(
                f"{row['suspect']}: score {row['score']:.4f}, {p_value_text}"
            )
            paragraphs.append(f"{heading}\n{_wrap_paragraph(row['verdict'], indent='  ')}")
        paragraphs += [_wrap_paragraph(f"Note: {note}") for note in self.notes]
        return "\n\n".join([*paragraphs, _wrap_paragraph(self.assumption)])


def make_control_row(name: str, scores: Floats, alpha: float) -> SuspectRow:
    """Return the control test of the suspect `name`; `scores` has the owner's score first."""
    p_value = float(compute_control_p_values(scores)[0])
    is_accused = bool(is_significant(p_value, alpha))
    control_count, exceedance_count = len(scores) - 1, round(p_value * len(scores)) - 1
    if is_accused:
        verdict = (
            "Likely a copy: it is closer to the owner's model than to "
            f"{_format_quantity(control_count, exceedance_count)} controls."
        )
    else:
        verdict = (
            f"Not accused: it is at least as close to {exceedance_count} of the {control_count} "
            "controls as to the owner's model. This does not prove it independent."
        )
    return SuspectRow(
        suspect=name,
        score=float(scores[0]),
        p_value=p_value,
        accused=is_accused,
        verdict=verdict,
        control_scores=scores[1:].tolist(),
    )


def make_pool_row(
    name: str, score: float, pool_scores: Floats, missing_count: int, alpha: float
) -> SuspectRow:
    """Compare the suspect `name` with the independent models, which score `pool_scores`.

    There is no p-value if `missing_count`, the number of models that `alpha` lacks, is positive.
    """
    p_value = None if missing_count else float(compute_p_values(score, pool_scores))
    is_accused = p_value is not None and bool(is_significant(p_value, alpha))
    pool_size, exceedance_count = len(pool_scores), int((pool_scores >= score).sum())
    if missing_count:
        noun = "model" if missing_count == 1 else "models"
        verdict = (
            f"No verdict, and nobody is accused: a comparison at alpha = {alpha:g} needs "
            f"{missing_count} more independent {noun}."
        )
    elif is_accused:
        verdict = (
            f"Closer to the owner's model than {_format_quantity(pool_size, exceedance_count)} "
            "independent models. Without controls, this does not show that it was copied."
        )
    else:
        verb = "is" if exceedance_count == 1 else "are"
        verdict = (
            f"Not accused: {exceedance_count} of the {pool_size} independent models {verb} "
            "at least as close to the owner's model. This does not prove it independent."
        )
    return SuspectRow(
        suspect=name,
        score=float(score),
        p_value=p_value,
        accused=is_accused,
        verdict=verdict,
        control_scores=[],
    )


def make_independent_row(name: str, scores: Floats) -> IndependentRow:
    """Return the row of the independent model `name`; `scores` has the owner's score first."""
    p_value = float(compute_control_p_values(scores)[0]) if len(scores) > 1 else None
    return IndependentRow(model=name, score=float(scores[0]), p_value=p_value)


def format_assumption(
    calibration: Calibration, alpha: float, suspect_count: int, required_count: int = 0
) -> str:
    """Return the assumption under which `alpha` bounds the rate of false positives.

    `required_count` is the number of controls that the owner is advised to train, if any.
    """
    risk = f"with a probability of at most {alpha * 100:g}%"
    if suspect_count > 1:
        risk += f", which adds up over the {suspect_count} suspects"
    if calibration == "keys":
        return (
            "A verdict assumes that the suspect's author never had the key. If so, a model that "
            f"does not derive from this service's answers is accused {risk}."
        )
    if calibration == "controls":
        return (
            "A verdict assumes that the controls differ from the owner's model only by seed: the "
            "same data, recipe and selection. If so, a model that does not derive from the "
            f"owner's is accused {risk}, even if it was trained on the same data."
        )
    advice = (
        f" For a verdict on copying, retrain the owner's model {required_count} time(s) with other "
        "seeds, and pass the outputs with --control (controls= in Python)."
    )
    return (
        "This comparison assumes that an innocent suspect was made like the independent models. If "
        f"so, it is found closer than they are {risk}. A model that shares the owner's training "
        "data or pretrained weights, or was copied from a similar model, is often closer too."
        + (advice if required_count else "")
    )


def _format_range(scores: list[float]) -> str:
    return f"{min(scores):.4f} to {max(scores):.4f}"


def _format_quantity(total_count: int, exceedance_count: int) -> str:
    if exceedance_count:
        return f"{total_count - exceedance_count} of the {total_count}"
    return f"all {total_count}"


def _wrap_paragraph(text: str, indent: str = "") -> str:
    wrapped_text = textwrap.fill(
        strip_control_characters(text), 96, break_long_words=False, break_on_hyphens=False
    )
    return textwrap.indent(wrapped_text, indent)
