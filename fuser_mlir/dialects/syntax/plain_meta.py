"""Makes `isinstance` quick for our ops and attributes, which passes ask of nearly every op."""

from abc import ABCMeta


class PlainMeta(ABCMeta):
    """xDSL's classes are abstract bases, whose check runs Python code to find virtual subclasses.

    Ours have none.
    """

    __instancecheck__ = type.__instancecheck__  # pyright: ignore[reportAssignmentType]
