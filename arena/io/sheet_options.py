"""The format parameters of a table file, as users write them in a selector or an option."""

from typing import Any, Literal

from pydantic import BaseModel, Field, PositiveInt, StrictBool, field_validator

_CHARACTERS = {"comma": ",", "point": ".", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


class SheetOptions(BaseModel, frozen=True, extra="forbid", defer_build=True):
    """The keyword arguments of `read_sheet`. Each is inferred if it is `None`."""

    header: StrictBool | PositiveInt | None = Field(
        default=None, description="The header's line number from 1, or `false` if there is none."
    )
    delimiter: str | None = Field(
        default=None, pattern=r'^[^"\r\n]$', description="A character, `comma`, `tab` or `space`."
    )
    decimal: Literal[".", ","] | None = Field(default=None, description="`point` or `comma`.")
    encoding: str | None = Field(default=None, description="The text's codec, such as `cp1251`.")
    quoted: bool | None = Field(default=None, description="Whether quotation marks enclose cells.")
    sheet: str | None = Field(default=None, description="The name of a workbook's sheet.")

    @field_validator("header", mode="before")
    @classmethod
    def _parse_header(cls, value: Any) -> Any:
        return {"true": True, "false": False}.get(str(value).lower(), value)

    @field_validator("delimiter", "decimal", mode="before")
    @classmethod
    def _parse_character(cls, value: Any) -> Any:
        return _CHARACTERS.get(str(value), value)
