"""What every section of a recipe is made of: kinds of values, described fields, and its part in a fingerprint."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from genprm.records import Json

T = TypeVar("T")

Count = Annotated[int, Field(ge=1, strict=True)]
Size = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NotNegative = Annotated[float, Field(ge=0, strict=True)]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]
Weight = Annotated[float, Field(ge=0, le=1, strict=True)]
Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Names = Annotated[list[str], Listed]


def _from_file(value: object) -> object:
    """`{ file = "PATH" }` stands for the file's text. A run then depends on that text, and not on the path."""
    if not isinstance(value, dict):
        return value
    if list(value) != ["file"] or not isinstance(value["file"], str):
        raise ValueError('a template is a text, or { file = "PATH" }')
    try:
        return Path(value["file"]).expanduser().read_text(encoding="utf-8-sig")
    except OSError as error:
        reason = f"cannot read the template {value['file']} ({error.strerror})"
        raise ValueError(f"{reason}. Give its path from the current folder") from None
    except UnicodeDecodeError:
        raise ValueError(f"the template {value['file']} is not UTF-8 text. Save it as UTF-8") from None


Template = Annotated[str, BeforeValidator(_from_file)]


def setting(default: T, description: str, **rules: Any) -> T:
    """A field with the words that `genprm settings` and the manual show for it."""
    return cast(T, Field(default, description=description, **rules))


def unwritten(default: Any, description: str | None = None) -> Any:
    """A field that is stored only when it is set, so the fingerprints and files that lack it stay as they are."""
    return Field(default, description=description, exclude_if=lambda value: value == default)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    operational: ClassVar[frozenset[str]] = frozenset()  # settings that change no result
    first_defaults: ClassVar[Json] = {}  # of the settings whose default has changed since

    def essence(self) -> Json:
        """The settings that decide the result, but for those at their first default. So a new one renames no folder.

        If today's default were left out instead, a stage made with an earlier one would pass for one made with today's.
        """
        changed = self.model_dump(mode="json", exclude={*self.operational, *self.first_defaults}, exclude_defaults=True)
        for name, value in self:
            if isinstance(value, Section) and not changed.get(name):
                changed.pop(name, None)
            elif name in self.first_defaults and value != self.first_defaults[name]:
                changed[name] = value
        return changed
