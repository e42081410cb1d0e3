"""Selects the attacks, verifiers and monitors that are paired with one victim and defense."""

from collections.abc import Iterator
from typing import NamedTuple

from arena.planning.compatibility import get_defense_skip_reason
from arena.planning.job_graph import PairingLabel, make_label
from arena.planning.task_planner import TaskPlanner
from arena.registry.resolver import ResolvedComponent


class Attacker(NamedTuple):
    """An attack with a thief's backbone, or with `None` if it trains no network."""

    attack: ResolvedComponent
    thief: ResolvedComponent | None


class Entrants(NamedTuple):
    attackers: list[Attacker]
    verifiers: list[ResolvedComponent]
    monitors: list[ResolvedComponent]


def select_entrants(
    task: TaskPlanner, victim: ResolvedComponent, defense: ResolvedComponent
) -> Entrants | None:
    """Return the compatible entrants, and record the others as skipped.

    If the run joins a board, only those that lack a match on it remain; `None` if none does.
    """
    label = PairingLabel(task=task.task.label, victim=victim.label, defense=defense.label)
    served = frozenset(task.get_victim_fields(victim) & defense.component.serves)

    def iterate_compatible(
        kind: str, entrants: list[ResolvedComponent]
    ) -> Iterator[ResolvedComponent]:
        for entrant in entrants:
            reason = get_defense_skip_reason(entrant, defense, served, task.spec)
            if reason is None and kind != "attack":
                reason = task.models.get_victim_skip_reason(entrant, victim)
            if reason:
                task.plan.skip_pairing(label, kind, entrant.label, reason)
            else:
                yield entrant

    entrants = Entrants(
        attackers=[
            Attacker(attack, thief)
            for attack in iterate_compatible("attack", task.attacks)
            for thief in _iterate_thieves(task, attack, label)
        ],
        verifiers=list(iterate_compatible("verifier", task.verifiers)),
        monitors=list(iterate_compatible("monitor", task.monitors)),
    )
    if (has_match := task.plan.has_board_match) is None:
        return entrants
    judges: list[tuple[str | None, str | None]] = [(None, None)]
    judges += [("verifier", verifier.label) for verifier in entrants.verifiers]
    judges += [("monitor", monitor.label) for monitor in entrants.monitors]
    missing = [
        (judge, attack.label)
        for judge in judges
        for attack, thief in entrants.attackers
        for budget in task.budgets
        if not has_match((*label.values(), *judge, attack.label, thief and thief.label, budget))
    ]
    if not missing:
        return None
    missing_judges, missing_attacks = map(set, zip(*missing, strict=True))
    return Entrants(
        [attacker for attacker in entrants.attackers if attacker.attack.label in missing_attacks],
        [judge for judge in entrants.verifiers if ("verifier", judge.label) in missing_judges],
        [judge for judge in entrants.monitors if ("monitor", judge.label) in missing_judges],
    )


def _iterate_thieves(
    task: TaskPlanner, attack: ResolvedComponent, label: PairingLabel
) -> Iterator[ResolvedComponent | None]:
    if not any(stage.trains for stage in attack.stages):
        yield None
        return
    for thief in task.thieves:
        if reason := task.models.get_thief_skip_reason(attack, thief):
            thief_label = make_label(label, {"thief": thief.label})
            task.plan.skip_pairing(thief_label, "attack", attack.label, reason)
        else:
            yield thief
