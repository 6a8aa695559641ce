"""Checks the attributes that people write by hand. xDSL accepts any, so a slip would be ignored."""

from collections import Counter
from collections.abc import Mapping

from xdsl.ir import Attribute

from fuser_mlir.dialects.fuser.domain_attr import DomainAttr
from fuser_mlir.dialects.fuser.values import DOMAIN
from fuser_mlir.dialects.program import (
    CHOICE,
    DEFINITIONS,
    GUARDS,
    SCHEDULER,
    SIZES,
    TARGET_DEVICE,
    VARYING,
)
from fuser_mlir.dialects.syntax.attributes import Bindings, Choice, Conditions, Word
from fuser_mlir.errors import FuserError

Kinds = Mapping[str, type[Attribute]]

ON_MODULE: Kinds = {
    SIZES: Bindings,
    DEFINITIONS: Bindings,
    GUARDS: Conditions,
    VARYING: Bindings,
    TARGET_DEVICE: Bindings,
}
ON_FUNCTION: Kinds = {SCHEDULER: Word, CHOICE: Choice}
ON_ARGUMENT: Kinds = {DOMAIN: DomainAttr}


def verify_attributes(attributes: Mapping[str, Attribute], kinds: Kinds) -> None:
    """Checks the `fuser.` attributes among these. Those of other dialects are left alone."""
    if CHOICE in attributes and SCHEDULER in attributes:
        raise FuserError(f"{CHOICE} would have no effect: {SCHEDULER} says that this is scheduled")
    for name, attribute in attributes.items():
        if not name.startswith("fuser."):
            continue
        if name not in kinds:
            known = f": there may be {', '.join(kinds)}" if kinds else ""
            raise FuserError(f"the attribute {name} means nothing here{known}")
        if not isinstance(attribute, kinds[name]):
            raise FuserError(f"{name} must be a #{kinds[name].name}, not {attribute}")
        if isinstance(attribute, Bindings):
            _verify_bindings(name, attribute)


def _verify_bindings(name: str, bindings: Bindings) -> None:
    counts = Counter(key for key, _ in bindings.data)
    for key, value in bindings.data:
        if counts[key] > 1:
            raise FuserError(f"{name} gives {key} twice")
        if name != DEFINITIONS and value.constant is None:
            raise FuserError(f"{name} must give {key} a number, not {value}")
