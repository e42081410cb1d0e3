"""The conformance suite, which `arena check` wraps."""

from collections.abc import Callable, Iterable, Iterator, Set
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from arena.cache.source_hashing import SourceHasher
from arena.conformance.checks.attacks import check_attack, check_evasion
from arena.conformance.checks.backbones import check_backbone
from arena.conformance.checks.defenses import check_defense
from arena.conformance.checks.monitors import check_monitor
from arena.conformance.checks.tasks import check_task
from arena.conformance.checks.verifiers import check_verifier
from arena.conformance.fixtures import TaskFixture
from arena.conformance.runner import isolate_check, run_check
from arena.conformance.violations import ComponentReport, Conformance, RuleViolationError
from arena.contracts.access import Access
from arena.contracts.component import Component
from arena.contracts.errors import InputError, make_unknown_name_error
from arena.contracts.task import SampleTask, Task
from arena.planning.compatibility import get_task_skip_reason
from arena.registry.registry import Registry
from arena.registry.resolver import ComponentResolver, ResolvedComponent
from arena.registry.selectors import parse_selector
from arena.workspace import Plugins, resolve_data_directory

Target: TypeAlias = str | Path | Component | type[Component]
CHECK_BY_KIND: dict[str, Callable[..., object]] = {
    "backbone": check_backbone,
    "defense": check_defense,
    "attack": check_attack,
    "evasion": check_evasion,
    "verifier": check_verifier,
    "monitor": check_monitor,
}


class _PendingCheck(NamedTuple):
    kind: str
    selector: str


def check(
    *targets: Target,
    plugins: Plugins = (),
    tasks: Iterable[Target] = (),
    data_dir: str | Path | None = None,
    progress: Callable[[ComponentReport], None] = lambda report: None,
) -> Conformance:
    """Test components against the conformance rules. The result is truthy if none is violated.

    Args:
        targets: Plugin files, names of installed packages, selectors, classes and instances.
        plugins: Additional files and classes, such as the defense whose key a verifier needs.
        tasks: The tasks to test on; by default the sample task of every modality.
        data_dir: The dataset directory, for tasks that read files.
        progress: Called with each component's report as soon as it is complete.
    """
    if not targets:
        raise InputError("targets is empty: pass a plugin file, a package or a component to check.")
    plugin_list: list[Any] = [plugins] if isinstance(plugins, str | Path) else list(plugins)
    plugin_files = [plugin for plugin in plugin_list if isinstance(plugin, str | Path)]
    target_files = [target for target in targets if _is_plugin_file(target)]
    registry = Registry([*plugin_files, *target_files])
    for plugin in plugin_list:
        if plugin not in plugin_files:
            registry.register_class(plugin)
    suite = _ConformanceSuite(
        registry, [tasks] if isinstance(tasks, str) else tasks, resolve_data_directory(data_dir)
    )
    entries = [entry for target in targets for entry in suite.resolve_target(target)]
    other_origins = {*map(_resolve_origin, plugin_files)} - {*map(_resolve_origin, target_files)}
    for origin in sorted(other_origins):
        entries += suite.report_load_errors(origin, subject=origin)
    reports = []
    for entry in entries:
        report = entry if isinstance(entry, ComponentReport) else suite.check_component(*entry)
        reports.append(report)
        progress(report)
    return Conformance(reports)


def assert_conforms(*targets: Target, **options: Any) -> None:
    """Call `check`, and raise `AssertionError` with its report if a rule is violated."""
    __tracebackhide__ = True
    if not (report := check(*targets, **options)):
        raise AssertionError(f"\n{report}")


def _is_plugin_file(target: object) -> TypeGuard[str | Path]:
    return isinstance(target, Path) or (isinstance(target, str) and target.lower().endswith(".py"))


def _resolve_origin(path: str | Path) -> str:
    """Return the origin under which the registry records the plugin file at `path`."""
    return str(Path(path).expanduser().resolve())


def _requires_explicit_target(cls: type[Component]) -> bool:
    """Return whether a check of a whole plugin, which must never download data, skips `cls`."""
    reads_files = issubclass(cls, Task) and cls.files is not Task.files
    has_required_parameter = any(field.is_required() for field in cls.model_fields.values())
    return reads_files or (has_required_parameter and cls.kind in ("task", "backbone"))


def _get_parameter_names(cls: type[Component]) -> set[str]:
    return {field.alias or name for name, field in cls.model_fields.items()}


def _get_skip_reason(component: Component, fixture: TaskFixture) -> str | None:
    """Return why `component` cannot run on the task of `fixture`, or None if it can."""
    resolved = ResolvedComponent(component.name, (component,))
    can_train = fixture.backbone is not None
    # A stage may request more true labels than a sample task has; it receives those available.
    reason = get_task_skip_reason(resolved, fixture.modality, can_train, public_row_count=2**63)
    return reason.message if reason else None


class _ConformanceSuite:
    """Resolves targets to components, and checks each one on the shared task fixtures."""

    def __init__(self, registry: Registry, tasks: Iterable[Target], data_dir: Path) -> None:
        self._registry = registry
        self._resolver = ComponentResolver(registry)
        self._data_dir = data_dir
        self._task_selectors = [self._resolver.to_selector("task", task) for task in tasks]
        self._fixtures: list[TaskFixture] = []

    def resolve_target(self, target: Any) -> Iterator[ComponentReport | _PendingCheck]:
        """Yield a pending check for each component of `target`, or a report of why it has none."""
        registry = self._registry
        if isinstance(target, Component | type):
            cls: type[Component] = target if isinstance(target, type) else type(target)
            registry.register_class(cls)
            yield _PendingCheck(cls.kind, self._resolver.to_selector(cls.kind, target))
            return
        origin = _resolve_origin(target) if _is_plugin_file(target) else target
        if origin in registry.errors_by_origin or origin in registry.origins.values():
            yield from self.report_load_errors(origin, subject=str(target))
            for cls in [cls for cls in registry.origins if registry.origins[cls] == origin]:
                if _requires_explicit_target(cls):
                    note = "it requires files or parameters, so check it by name"
                    yield ComponentReport(f"{cls.kind} {cls.name}", notes=[note])
                else:
                    yield _PendingCheck(cls.kind, cls.name)
            return
        name, parameters = parse_selector(target)
        checkable_classes = [cls for cls in registry.origins if cls.kind != "preset"]
        name_matches = [cls for cls in checkable_classes if cls.name == name]
        if not name_matches:
            known_names = {cls.name for cls in checkable_classes} | {*registry.origins.values()}
            error = make_unknown_name_error("component or package", name, known_names)
            raise InputError("\n".join([str(error), *registry.errors]))
        # A defense and its verifier may have the same name; the parameters disambiguate them.
        parameter_matches = [
            cls for cls in name_matches if parameters.keys() <= _get_parameter_names(cls)
        ]
        for cls in parameter_matches or name_matches:
            # This raises `InputError` for an invalid parameter.
            self._resolver.resolve_selector(cls.kind, target)
            yield _PendingCheck(cls.kind, target)

    def report_load_errors(self, origin: str, subject: str) -> list[ComponentReport]:
        """Return a failed report on `subject` for each load error of the plugin at `origin`."""
        return [
            ComponentReport(subject).add_violation(RuleViolationError("loads", problem))
            for problem in self._registry.errors_by_origin.get(origin, ())
        ]

    def check_component(self, kind: str, selector: str) -> ComponentReport:
        """Check the component that `selector` names on every compatible task."""
        report = ComponentReport(f"{kind} {selector}")
        if kind == "preset":
            report.notes.append(f"a preset has no rules; try `arena run {selector} --dry-run`")
            return report
        try:
            component = self._create_component(kind, selector)
            if kind == "task":
                with isolate_check():
                    check_task(component, self._data_dir)
                report.passed.append("its data")
                return report
        except RuleViolationError as error:
            return report.add_violation(error)
        skip_reasons = []
        unchecked_modalities = {*(component.modalities or ())}
        for fixture in self._get_fixtures():
            try:
                with isolate_check():
                    skip_reason, arguments = self._resolve_requirements(component, fixture)
                if skip_reason:
                    message = f"on {fixture.label}, {skip_reason}"
                    skip_reasons.append((fixture.modality.name, message))
                    continue
                unchecked_modalities.discard(fixture.modality.name)
                run_check(partial(CHECK_BY_KIND[kind], component, **arguments), fixture)
                report.passed.append(fixture.label)
            except RuleViolationError as error:
                report.add_violation(error, fixture.label)
        if not (report.passed or report.faults):
            messages = "; ".join(message for _, message in skip_reasons)
            problem = f"It is compatible with no task: {messages}."
            return report.add_violation(RuleViolationError("fits", problem))
        report.notes += [message for name, message in skip_reasons if name in unchecked_modalities]
        if not self._task_selectors:
            sample_modalities = {fixture.modality.name for fixture in self._get_fixtures()}
            for modality in sorted({*(component.modalities or ())} - sample_modalities):
                report.notes.append(f"no sample task has the modality '{modality}'")
        return report

    def _get_fixtures(self) -> list[TaskFixture]:
        """Return the fixtures of the requested tasks, or of every sample task by default."""
        if not self._fixtures:
            tasks = self._registry.classes["task"]
            sample_names = [name for name, cls in tasks.items() if issubclass(cls, SampleTask)]
            self._fixtures = [
                TaskFixture(
                    selector,
                    self._resolver.resolve_selector("task", selector).component,
                    self._registry,
                    self._data_dir,
                )
                for selector in self._task_selectors or sample_names
            ]
        return self._fixtures

    def _create_component(self, kind: str, selector: str) -> Any:
        """Instantiate `selector`, and validate its declarations and that its code is hashable."""
        try:
            with isolate_check():
                component = self._resolver.resolve_selector(kind, selector).component
        except RuleViolationError as error:
            hint = "Give each parameter a valid default, or check it as `NAME[param=value]`."
            raise RuleViolationError("declared", error.problem, hint) from None
        try:
            SourceHasher().hash_code(type(component))
        except InputError as error:
            raise RuleViolationError("stored", str(error)) from None
        for attribute in ("access", "optional", "serves", "modalities"):
            value = getattr(component, attribute, None)
            if value is None:
                continue
            if not (isinstance(value, Set) and (attribute == "modalities" or value <= set(Access))):
                raise RuleViolationError("declared", f"`{attribute}` is {value!r}.")
        return component

    def _resolve_requirements(
        self, component: Any, fixture: TaskFixture
    ) -> tuple[str | None, dict[str, Component]]:
        """Return the reason to skip `fixture`, if any, and the check's extra keyword arguments."""
        if skip_reason := _get_skip_reason(component, fixture):
            return skip_reason, {}
        if not (key_kind := getattr(component, "needs_key", None)):
            return None, {}
        defenses = [resolved.component for resolved in self._resolver.resolve_list("defense", None)]
        key_defenses = [
            defense
            for defense in defenses
            if defense.makes_key == key_kind and not _get_skip_reason(defense, fixture)
        ]
        if not key_defenses:
            return f"no defense makes a '{key_kind}' key", {}
        # Prefer a defense from the same plugin as the verifier.
        origins = self._registry.origins
        origin = origins[type(component)]
        key_defense = min(key_defenses, key=lambda defense: origins[type(defense)] != origin)
        return None, {"key_defense": key_defense}
