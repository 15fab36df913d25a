"""The checks that every table of settings shares, as people type them in TOML."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator, model_validator

from graphs.errors import first_unknown


class TypedTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    entry_name: ClassVar[str] = "setting"

    @model_validator(mode="before")
    @classmethod
    def _knows_the_names(cls, table: Any) -> Any:
        is_closed = isinstance(table, dict) and cls.model_config["extra"] == "forbid"
        if is_closed and (fault := first_unknown(cls.entry_name, table, cls.model_fields)):
            raise ValueError(fault)
        return table

    @field_validator("*", mode="before")
    @classmethod
    def _takes_no_switch_for_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        # pydantic reads true as 1, which would turn `alpha = true` into a value that nobody chose.
        is_switch = cls.model_fields[info.field_name or ""].annotation is bool
        if not is_switch and any(isinstance(item, bool) for item in (value if isinstance(value, list) else [value])):
            raise ValueError("needs a value, not true or false")
        return value
