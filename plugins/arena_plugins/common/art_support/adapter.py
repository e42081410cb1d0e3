"""The base class of the components that run an ART class."""

import copy
import inspect
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

from pydantic import ConfigDict, Field, model_validator
from pydantic_core import core_schema

from arena import Component, Factory, Predictor
from arena_plugins.common.art_support.arguments import (
    convert_argument,
    is_selector_value,
    list_constructor_defaults,
)
from arena_plugins.common.art_support.runtime import import_art
from arena_plugins.common.citations.defenses import NICOLAE_2018

OBJECT_SUFFIX = "-object"
"""Ends the name of a method with state that its selector does not describe."""


@dataclass(frozen=True)
class ArtMethod:
    """An ART class. `name` enters labels and seeds; all of the `repr` enters job keys."""

    name: str
    art_version: str
    state_hash: str
    """The hash of the code and the values that `create` can reach."""
    art_class: type = field(repr=False, compare=False)
    create: Any = field(repr=False, compare=False)
    """Returns a new instance, given the constructor arguments that are in the selector."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        by_name = core_schema.plain_serializer_function_ser_schema(lambda method: method.name)
        return core_schema.is_instance_schema(cls, serialization=by_name)


class ArtAdapter(Component):
    """A component whose extra parameters are the constructor arguments of `method`."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    citation = NICOLAE_2018
    art_module: ClassVar[str]
    """The module of ART's own classes of this kind."""
    art_base: ClassVar[str]
    """The base class of the supported classes, as `module.Class`."""
    adapted_defaults: ClassVar[frozenset[str]] = frozenset()
    """The arguments for which the adapter has defaults other than ART's."""

    method: ArtMethod = Field(
        description="ART's class name, or module:Class. Other parameters go to its constructor."
    )
    version: str | None = Field(None, description="Distinguishes two objects with one selector.")

    @classmethod
    def accepts_art_class(cls, art_class: type) -> bool:
        """Return whether this adapter runs `art_class`. `arena.from_art` calls this."""
        return any(f"{base.__module__}.{base.__name__}" == cls.art_base for base in art_class.mro())

    @classmethod
    def list_argument_defaults(cls, art_class: type) -> dict[str, Any]:
        """Return the default of each constructor argument that a user may set."""
        return list_constructor_defaults(art_class)

    @classmethod
    @abstractmethod
    def read_arguments(cls, instance: Any) -> dict[str, Any] | None:
        """Return the arguments that recreate `instance`, or `None` to run a copy of it."""

    @abstractmethod
    def validate_method(self) -> None:
        """Instantiate `method`, and raise if it cannot run."""

    def create_instance(self, *positional: Any, **defaults: Any) -> Any:
        """Return a new ART object. Of `defaults`, only those that its class accepts are passed."""
        known_names = list_constructor_defaults(self.method.art_class) if defaults else {}
        arguments = {name: value for name, value in defaults.items() if name in known_names}
        return copy.deepcopy(self.method.create)(
            *positional, **arguments | (self.model_extra or {})
        )

    @model_validator(mode="before")
    @classmethod
    def _resolve_method(cls, data: dict[str, Any]) -> dict[str, Any]:
        """Convert `method` to an `ArtMethod`, and normalise the constructor arguments."""
        if "method" not in data or isinstance(data["method"], ArtMethod):
            return data
        source, name = cls._find_source(data["method"])
        art_class = source if isinstance(source, type) else type(source)
        fields = {key: value for key, value in data.items() if key in cls.model_fields}
        given = {key: value for key, value in data.items() if key not in fields}
        scalars: dict[str, Any] = {}
        if source is art_class:
            arguments: dict[str, Any] | None = cls._convert_arguments(art_class, data)
        elif given:
            raise ValueError(
                f"an instance takes no constructor arguments, got {', '.join(given)}; "
                "pass its class instead"
            )
        else:
            arguments = cls.read_arguments(source)
        if arguments is None:
            # `create_instance` copies the partial, and with it the instance.
            create, objects = partial(_return_argument, source), {"instance": source}
        else:
            scalars, objects = cls._split_arguments(art_class, arguments)
            create = partial(art_class, **objects)
        hashed = Predictor.from_value(create)
        if hashed.unhashed_types:
            raise ValueError(
                f"{name} refers to a {hashed.unhashed_types[0]} object, which cannot be pickled "
                "for a worker"
            )
        name += OBJECT_SUFFIX if objects else ""
        version = import_art().__version__
        method = ArtMethod(name, version, hashed.state_hash, art_class, copy.deepcopy(create))
        return fields | {"method": method} | scalars

    @model_validator(mode="after")
    def _validate_instance(self) -> Self:
        try:
            self.validate_method()
        except Exception as error:
            reason = str(error).strip().removesuffix(".")
            raise ValueError(f"{self.method.name} cannot run: {reason}") from None
        return self

    @classmethod
    def _find_source(cls, value: Any) -> tuple[Any, str]:
        """Return the class or instance that `value` denotes, and its name in a selector."""
        art_classes = {
            name: item
            for name, item in vars(import_art(cls.art_module)).items()
            if isinstance(item, type) and not inspect.isabstract(item)
        }
        source, name = value, ""
        if isinstance(value, str) and value.endswith(OBJECT_SUFFIX):
            raise ValueError(f"method={value} denotes a Python object; pass it to arena.from_art")
        if isinstance(value, str) and ":" in value:
            factory = Factory.from_value(value)
            source, name = factory.make, factory.name
        elif isinstance(value, str):
            if value not in art_classes:
                raise ValueError(
                    f"method must be module:Class or one of {', '.join(sorted(art_classes))}, "
                    f"got method={value}"
                )
            source = art_classes[value]
        art_class = source if isinstance(source, type) else type(source)
        if not cls.accepts_art_class(art_class):
            raise ValueError(f"method must be a subclass of {cls.art_base}, got {value!r}")
        if art_class in art_classes.values():
            return source, art_class.__name__
        return source, name or f"{art_class.__module__}:{art_class.__name__}"

    @classmethod
    def _convert_arguments(cls, art_class: type, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the constructor arguments among `parameters`, with text converted to values."""
        defaults, fields = cls.list_argument_defaults(art_class), cls.model_fields.keys()
        if unknown_names := parameters.keys() - defaults.keys() - fields:
            raise ValueError(
                f"{art_class.__name__} has no parameter '{min(unknown_names)}'. "
                f"Known: {', '.join(sorted({*defaults, *fields} - {'method'}))}"
            )
        if ambiguous_names := (parameters.keys() & defaults.keys() & fields) - {"method"}:
            raise ValueError(
                f"'{min(ambiguous_names)}' is a parameter of both {art_class.__name__} and "
                f"{cls.name}; pass an instance to arena.from_art instead"
            )
        return {
            name: convert_argument(value, defaults[name])
            for name, value in parameters.items()
            if name not in fields
        }

    @classmethod
    def _split_arguments(
        cls, art_class: type, arguments: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the non-default `arguments`: those that a selector can hold, and the others."""
        defaults = cls.list_argument_defaults(art_class)
        scalars, objects = {}, {}
        for name in sorted(arguments):
            value, default = arguments[name], defaults[name]
            if name in cls.model_fields or not is_selector_value(value, default):
                if value is not default:
                    objects[name] = value
            elif name in cls.adapted_defaults or value != default:
                scalars[name] = convert_argument(value, default)
        return scalars, objects


def _return_argument(value: Any) -> Any:
    return value
