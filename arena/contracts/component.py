"""The base class of all components."""

import inspect
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict

from arena.contracts.citation import Citation
from arena.contracts.errors import InputError

if TYPE_CHECKING:
    from arena.contracts.data import Modality


class Component(BaseModel):
    """A named method whose typed fields are its parameters.

    The docstring's first line is its summary, and a paragraph that starts with `Departures:`
    lists the differences from its paper.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, protected_namespaces=()
    )

    kind: ClassVar[str]
    name: ClassVar[str]
    citation: ClassVar[str | Citation | Sequence[Citation]] = ""
    """Its papers. A string is displayed as it is, and becomes a BibTeX `@misc` note."""
    modalities: ClassVar[Set[str] | None] = None
    """The names of the supported modalities; `None` for all."""
    needs_input_gradients: ClassVar[bool] = False
    """Whether it differentiates a model with respect to the inputs: the thief's model for an attack
    or an evasion, and otherwise the victim."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        cls.list_citations()  # An invalid `citation` fails its own plugin, at import.

    @classmethod
    def list_citations(cls) -> list[Citation]:
        """Return the `Citation` objects in `citation`: none if it is a string."""
        citation = getattr(cls, "citation", "")
        if isinstance(citation, str):
            return []
        citations = list(citation) if isinstance(citation, list | tuple) else [citation]
        if not all(isinstance(item, Citation) for item in citations):
            raise InputError(
                f"{cls.__name__}.citation must be a string, a Citation or a tuple of Citations, "
                f"got citation={citation!r}."
            )
        return citations

    @classmethod
    def format_citation(cls) -> str:
        """Return `citation` as text."""
        if isinstance(cls.citation, str):
            return cls.citation
        return " ".join(map(str, cls.list_citations()))

    @classmethod
    def get_summary(cls) -> str:
        """Return the first line of the class docstring."""
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    @classmethod
    def get_departures(cls) -> str:
        """Return the class docstring's text after `Departures:`, on one line."""
        return " ".join((cls.__doc__ or "").partition("Departures:")[2].split())

    def unfit(self, modality: "Modality") -> str | None:
        """Return the reason to skip this component for `modality`, or `None` if it is supported."""
        if self.modalities is None or modality.name in self.modalities:
            return None
        return f"works on {' and '.join(sorted(self.modalities))} tasks, not {modality.name}"

    def auxiliary_task(self, modality: "Modality") -> str | None:
        """Return the selector of a task whose public inputs to pass as `auxiliary`, or `None`."""
        return None
