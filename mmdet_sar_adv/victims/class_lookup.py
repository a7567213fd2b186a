"""Recognises the objects of an optional package without importing it."""


def is_defined_in(instance: object, package: str) -> bool:
    """Return whether the class of ``instance``, or one of its bases, belongs to ``package``."""
    return any(base.__module__.startswith(f'{package}.') for base in type(instance).__mro__)
