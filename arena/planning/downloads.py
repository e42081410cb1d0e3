"""Lists the downloads that a spec requires, without making them."""

from collections.abc import Iterator, Sequence

from arena.contracts.backbone import Backbone
from arena.contracts.data import Modality
from arena.contracts.download import Download
from arena.contracts.task import SampleTask, Task
from arena.planning.plan import Plan
from arena.registry.resolver import KIND_BY_SPEC_KEY, ComponentResolver


def list_downloads(plan: Plan, resolver: ComponentResolver) -> list[Download]:
    """Return the distinct downloads of the tasks, auxiliary tasks and backbones of `plan.spec`."""
    spec, data_dir = plan.spec, plan.datasets.data_dir
    downloads: list[Download] = []
    for resolved in resolver.resolve_list("task", spec.tasks):
        task: Task = resolved.component
        default_backbones = []
        if task_downloads := task.list_downloads(data_dir):
            downloads += task_downloads
            # The modality is unknown until the task is loaded, so every known one is tried.
            modalities = _load_sample_modalities(plan, resolver)
        else:
            seed = spec.seeds[0] if task.per_seed else spec.data_seed
            info = plan.datasets.load_dataset(task, seed)
            modalities = [info.modality]
            if info.record["backbone"] and not (spec.victims and spec.thieves):
                default_backbones.append(info.record["backbone"])
        for modality in modalities:
            downloads += _list_component_downloads(plan, resolver, modality, default_backbones)
    return list(dict.fromkeys(downloads))


def _load_sample_modalities(plan: Plan, resolver: ComponentResolver) -> list[Modality]:
    return [
        resolver.resolve_selector("task", name).component.load(plan.datasets.data_dir, 0).modality
        for name, cls in resolver.registry.classes["task"].items()
        if issubclass(cls, SampleTask)
    ]


def _list_component_downloads(
    plan: Plan, resolver: ComponentResolver, modality: Modality, default_backbones: Sequence[str]
) -> Iterator[Download]:
    """Yield the downloads of the spec's components, other than tasks, that support `modality`."""
    entrants = resolver.resolve_list("backbone", default_backbones)
    for key, kind in KIND_BY_SPEC_KEY.items():
        selectors = getattr(plan.spec, key)
        # An omitted list of backbones selects the task's default, not all of them.
        if kind != "task" and (selectors or kind != "backbone"):
            entrants += resolver.resolve_list(kind, selectors)
    for entrant in entrants:
        if any(stage.unfit(modality) for stage in entrant.stages):
            continue
        for stage in entrant.stages:
            if isinstance(stage, Backbone):
                yield from stage.list_downloads()
            elif (selector := stage.auxiliary_task(modality)) is not None:
                task = resolver.resolve_selector("task", selector).component
                yield from task.list_downloads(plan.datasets.data_dir)
