"""A condition on one column, as `where` accepts it and as a slice search reports it."""

import re
from dataclasses import dataclass
from typing import Self

_QUOTED_COLUMN = re.compile(r'\s*"((?:[^"]|"")*)"\s*(=|[<>!]=|[<>])(.*)', re.DOTALL)
# The first = ends the operator, so that the value in income=>50K needs no quotes.
_WITH_EQUALS_SIGN = re.compile(r"([^=]*?)([<>!]?=)(.*)", re.DOTALL)
_STRICT_INEQUALITY = re.compile(r"(.*)([<>])(.*)", re.DOTALL)


@dataclass(frozen=True)
class Condition:
    """`operator` is one of =, !=, <, <=, > and >=. `str()` gives the argument of `where`."""

    column: str
    operator: str
    value: str

    @classmethod
    def from_text(cls, text: str) -> Self | None:
        """Parse COL=VALUE or a comparison, where COL may be in double quotes. Return None for other text."""
        if match := _QUOTED_COLUMN.fullmatch(text):
            return cls(match[1].replace('""', '"'), match[2], match[3].strip())
        match = _WITH_EQUALS_SIGN.fullmatch(text) or _STRICT_INEQUALITY.fullmatch(text)
        return cls(match[1].strip(), match[2], match[3].strip()) if match else None

    @property
    def is_ordering(self) -> bool:
        return self.operator[0] in "<>"

    def __str__(self) -> str:
        text = f"{self.column}{self.operator}{self.value}"
        if self.from_text(text) == self:
            return text
        return '"{}"{}{}'.format(self.column.replace('"', '""'), self.operator, self.value)
