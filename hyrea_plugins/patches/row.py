"""The three kinds of row in the patch table."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Row:
    """A symbol of another project that HyRea depends on, although it is no public extension point."""

    target: str  # as `module:Class.attribute`
    _: KW_ONLY
    reason: str  # what would go wrong without it
    until: str  # when the row can be deleted
    upstream: str | None = None  # a link to the project's own issue or pull request

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def symbol(self) -> str:
        return self.target.partition(":")[2]


@dataclass(frozen=True)
class Patch(Row):
    """The start-up hook replaces the symbol with `wrapper(symbol)`, as soon as its module has been imported."""

    wrapper: str  # as `module:function`


@dataclass(frozen=True)
class Override(Row):
    """HyRea overrides this method or attribute, in a subclass or on an instance.

    If the project renamed it, the override would be ignored with no error. So a HyRea job checks that it exists.
    """


@dataclass(frozen=True)
class PrivateUse(Row):
    """HyRea reads or calls this symbol, which its project does not document."""
