"""The object that a service calls in place of its model."""

import dataclasses
import os
import threading
from collections.abc import Hashable, Sized
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open

from arena.cache.row_cache import bypass_row_caches
from arena.contracts.answer import Answer
from arena.contracts.backbone import Backbone
from arena.contracts.data import Inputs
from arena.contracts.errors import InputError, validate_names
from arena.contracts.oracle import Transcript
from arena.execution.devices import find_devices
from arena.guard.bundle import Bundle, ComponentFactory
from arena.guard.clients import ClientMemory, count_bytes
from arena.guard.codec import DOCUMENT_NAME, deserialize_value, serialize_value
from arena.guard.entropy import randomize_generator
from arena.guard.files import GuardFiles, validate_new_directory, write_private_file
from arena.guard.monitoring import ClientCheck, GuardMonitor
from arena.guard.queries import QueryRecorder
from arena.guard.suspects import SUSPECT_OPTIONS, SuspectLoader, SuspectModel
from arena.guard.verification import GuardVerifier
from arena.io.sheet_options import SheetOptions
from arena.ownership.function_runner import read_inputs
from arena.ownership.verdicts import Verdicts
from arena.registry.resolver import ComponentResolver
from arena.workspace import Plugins, load_registry

DEFAULT_MAX_BYTES = 1 << 30
LOG_FORMAT = 1
MAX_BATCH_ROWS = 100_000


class Guard:
    """A deployed defense with its verifier and monitor. Every method is thread-safe."""

    def __init__(
        self,
        bundle: Bundle,
        resolver: ComponentResolver,
        max_queries: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        self._bundle, self._resolver, self.modality = bundle, resolver, bundle.modality
        self.description = bundle.manifest.model_dump(mode="json", exclude={"files"})
        """The contents of `guard.json`."""
        verifier, monitor = bundle.verifier, bundle.monitor
        self._reads_log = bool(verifier and verifier.reads_log)
        budget = bundle.manifest.budget
        if max_queries is None:
            max_queries = budget if monitor or self._reads_log else 0
        if max_queries < (min_queries := budget if monitor else 0):
            raise InputError(f"max_queries must be at least {min_queries}, got {max_queries}.")
        self._deployment = bundle.load_deployment()
        log_bytes = count_bytes(bundle.sample) * max_queries // len(bundle.sample)
        if max_bytes is None:
            max_bytes = max(DEFAULT_MAX_BYTES, 4 * log_bytes)
        if max_bytes <= log_bytes:
            raise InputError(
                f"max_bytes={max_bytes} cannot hold one client's {max_queries:,} queries, which "
                f"take over {log_bytes:,} bytes."
            )
        self._clients = ClientMemory(self.modality, max_queries, max_bytes)
        self._rng = randomize_generator(torch.Generator(bundle.device))
        self._monitor: GuardMonitor | None = None
        self._verifier: GuardVerifier | None = None
        # The monitor and the verifier have their own models, so they do not delay `answer`.
        self._service_lock, self._judge_lock = threading.Lock(), threading.RLock()

    @classmethod
    def load(
        cls,
        directory: str | Path,
        *,
        plugins: Plugins = (),
        victim: str | Backbone | None = None,
        device: str = "cpu",
        max_queries: int | None = None,
        max_bytes: int | None = None,
    ) -> Self:
        """Load the guard that `arena export` wrote to `directory`.

        Args:
            plugins: Python files and component classes to add to the installed ones.
            victim: The victim's backbone, if its code has moved or was an object.
            device: `cpu`, `auto`, `cuda` or `cuda:N`.
            max_queries: The most recent queries that are kept for each client. By default the
                exported budget, or none if neither the monitor nor the verifier reads them.
            max_bytes: The memory for all clients, beyond which the least recent are evicted.
                By default 1 GiB, or four full logs if that is more.
        """
        files = GuardFiles.from_directory(Path(directory).expanduser())
        resolver = ComponentResolver(load_registry(plugins))
        backbone: Any = victim
        if isinstance(victim, str):
            backbone = resolver.resolve_selector("backbone", victim).component
        label = (files.manifest.external_victim or files.manifest.backbone).label
        given = {("backbone", label): backbone} if backbone else {}
        factory = ComponentFactory(resolver.registry, given)
        bundle = Bundle(files, factory, torch.device(find_devices(device)[0]))
        return cls(bundle, resolver, max_queries, max_bytes)

    def answer(self, inputs: Any, *, client_id: Hashable = None) -> Answer:
        """Return the defended answer to a batch. Calls without `client_id` are one client's."""
        _validate_client_id(client_id)
        batch = self._parse_inputs(inputs, MAX_BATCH_ROWS)
        with self._service_lock, bypass_row_caches():
            state = self._clients.get_state(client_id)
            if state is None:
                deployment = self._deployment.open_client(self._rng)
            else:
                deployment = dataclasses.replace(self._deployment, state=state)
            answer = deployment.answer(batch, self._rng)
            self._clients.record_request(client_id, deployment.state, Transcript(batch, answer))
        return answer

    def check_client(self, client_id: Hashable) -> ClientCheck:
        """Return whether the client's recent queries exceed the monitor's calibrated threshold."""
        if self._bundle.monitor is None:
            raise InputError("This guard has no monitor: export one with --monitor.")
        with self._judge_lock, bypass_row_caches():
            if self._monitor is None:
                self._monitor = GuardMonitor(self._bundle, self._bundle.load_file("monitor"))
            return self._monitor.check_log(self._copy_log(client_id))

    def forget_client(self, client_id: Hashable) -> None:
        """Delete the client's log and its state in the defense."""
        _validate_client_id(client_id)
        with self._service_lock:
            self._clients.remove_client(client_id)

    def save_log(self, client_id: Hashable, path: str | Path) -> None:
        """Write the client's recent queries and answers to the new file `path`, for `verify`."""
        log = self._require_log(client_id)
        content: dict[str, Any] = {
            "format": LOG_FORMAT,
            "guard": self._bundle.manifest.files["service"],
        }
        content |= {"inputs": self.modality.pack(log.inputs), "answer": log.answer}
        try:
            write_private_file(Path(path).expanduser(), serialize_value(content))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None

    def verify(
        self, suspects: Any, *, client_id: Hashable = None, log: Any = None, **options: Any
    ) -> Verdicts:
        """Test whether each of `suspects` was copied from this guard's service.

        Args:
            suspects: One suspect, a list, or a mapping by name. Each is a module or a function of
                what `answer` takes, a backbone with weights, or outputs for `write_queries`.
            client_id: For a verifier that reads a log, the client whose queries are in memory.
            log: Instead of `client_id`: a file from `save_log`, or the client's inputs.
            queries: For saved outputs, the directory that `write_queries` wrote.
            kind, layer, ignore_columns, table_options: As in `arena.verify`.
        """
        validate_names("option of Guard.verify:", options, ("client_id", "log", *SUSPECT_OPTIONS))
        loader = SuspectLoader(self._bundle, self._resolver, **options)
        with self._judge_lock:
            transcript = self._resolve_log(client_id, log)
            models = loader.load_suspects(suspects)
            return self._get_verifier().verify_suspects(models, transcript)

    def write_queries(
        self, directory: str | Path, *, client_id: Hashable = None, log: Any = None
    ) -> Any:
        """Write the inputs that `verify` would send to the new `directory`, and return them."""
        path = Path(directory).expanduser()
        validate_new_directory(path)
        with self._judge_lock:
            transcript, verifier = self._resolve_log(client_id, log), self._get_verifier()
            recorder = QueryRecorder(verifier.model, self.modality)
            suspect = SuspectModel(recorder.answer_queries, self.modality)
            verifier.verify_suspects([("the deployed model", suspect)], transcript)
        return recorder.write_directory(path)

    def _get_verifier(self) -> GuardVerifier:
        if self._verifier is None:
            self._verifier = GuardVerifier(self._bundle)
        return self._verifier

    def _parse_inputs(self, values: Any, max_rows: float) -> Inputs:
        is_sized = isinstance(values, Sized) and getattr(values, "ndim", 1) != 0
        row_count = len(values) if is_sized else 0
        if not 0 < row_count <= max_rows:
            raise InputError(f"inputs must be a batch of 1 to {max_rows:,} rows, got {row_count}.")
        inputs, sample = self.modality.parse_inputs(values), self._bundle.sample
        if isinstance(sample, torch.Tensor) and inputs.shape[1:] != sample.shape[1:]:
            raise InputError(
                f"inputs must have the shape [n, {', '.join(map(str, sample.shape[1:]))}], "
                f"got {list(inputs.shape)}."
            )
        return inputs.to(self._bundle.device)

    def _copy_log(self, client_id: Hashable) -> Transcript | None:
        _validate_client_id(client_id)
        with self._service_lock:
            batches = self._clients.list_batches(client_id)
        return self._clients.join_batches(batches) if batches else None

    def _require_log(self, client_id: Hashable) -> Transcript:
        if (log := self._copy_log(client_id)) is None:
            raise InputError(
                f"This guard has no queries of client_id={client_id!r} in memory. Pass the "
                "client's log to verify with --log (log=): a file from save_log, or its inputs."
            )
        return log

    def _resolve_log(self, client_id: Hashable, log: Any) -> Transcript | None:
        if self._bundle.verifier is None:
            raise InputError("This guard has no verifier: export one with --verifier.")
        if not self._reads_log:
            return None
        if log is None:
            return self._require_log(client_id)
        if client_id is not None:
            raise InputError(f"Pass either log or client_id={client_id!r}, not both.")
        if isinstance(log, str | os.PathLike) and _is_saved_log(path := Path(log).expanduser()):
            return self._read_saved_log(path)
        inputs = self._parse_inputs(read_inputs(log, SheetOptions()), float("inf"))
        return Transcript(inputs, Answer())

    def _read_saved_log(self, path: Path) -> Transcript:
        try:
            content = deserialize_value(path.read_bytes(), self._bundle.device)
            is_log = content["format"] == LOG_FORMAT
        except (KeyError, TypeError, ValueError):
            is_log = False
        if not is_log:
            raise InputError(f"log={path} was not written by save_log of this release.")
        # Only the served key is given the logged answers, so they must be its own.
        if content["guard"] != self._bundle.manifest.files["service"]:
            raise InputError(
                f"log={path} is from another guard. Test the suspect with the guard that served it."
            )
        return Transcript(self.modality.unpack(content["inputs"]), content["answer"])


def _validate_client_id(client_id: object) -> None:
    if not isinstance(client_id, Hashable):
        raise InputError(f"client_id must be a string or a number, got {client_id!r:.60}.")


def _is_saved_log(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return DOCUMENT_NAME in file.keys()  # noqa: SIM118
    except (OSError, SafetensorError):
        return False
