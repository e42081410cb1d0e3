"""Converts objects of other libraries to components."""

from typing import Any

from pydantic import ValidationError

from arena.contracts.attack import Attack
from arena.contracts.defense import Defense
from arena.contracts.errors import InputError, make_validation_error
from arena.workspace import load_registry


def from_art(source: object, /, **parameters: Any) -> Attack | Defense:
    """Return the component that runs `source`, from the Adversarial Robustness Toolbox (ART).

    Args:
        source: A class or instance. An extraction attack becomes an `Attack`, and a postprocessor
            a `Defense`.
        parameters: The arguments of the class's constructor, without the victim classifier; and
            the adapter's own parameters, which `arena list` describes.
    """
    source_class = source if isinstance(source, type) else type(source)
    if "method" in parameters:
        raise InputError("from_art reserves the parameter `method` for its first argument.")
    # The adapters are plugins, which the core knows only by this class method.
    for adapter in load_registry().origins:
        accepts = getattr(adapter, "accepts_art_class", None)
        if accepts and issubclass(adapter, Attack | Defense) and accepts(source_class):
            try:
                return adapter.model_validate({"method": source, **parameters})
            except ValidationError as error:
                raise make_validation_error(f"from_art({source_class.__name__})", error) from None
    raise InputError(
        "from_art expects a class or instance of art.attacks.ExtractionAttack or "
        "art.defences.postprocessor.Postprocessor, "
        f"got {source_class.__module__}.{source_class.__qualname__}."
    )
