"""Every public class, function, method and property has a docstring of its own."""

import ast
import importlib
import inspect
import textwrap
from functools import cached_property

from tests.release.surface import ENGINES_OWN, HANDED_OUT, MODULES


def is_ours(value):
    return value.__module__.startswith("picoflow")


def has_docstring(value):
    if inspect.isclass(value):
        # A dataclass without a docstring is given its signature as one, so the source is read.
        return bool(ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]))
    return bool(value.__doc__ and value.__doc__.strip())


def function_behind(member):
    if isinstance(member, property):
        return member.fget
    if isinstance(member, cached_property):
        return member.func
    if isinstance(member, classmethod | staticmethod):
        return member.__func__
    return member if inspect.isfunction(member) else None


def with_members(value):
    """Yield a function, or a class and the public methods and properties that it defines or inherits."""
    yield value
    for base in filter(is_ours, getattr(value, "__mro__", ())):
        for name, member in vars(base).items():
            # The names of the tests in `StoreContract` are whole sentences already.
            is_public = not name.startswith(("_", "test_")) and name not in ENGINES_OWN
            if is_public and (function := function_behind(member)):
                yield from filter(is_ours, [function])


def public_definitions():
    modules = map(importlib.import_module, MODULES)
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    for value in [*exported, *HANDED_OUT]:
        if (inspect.isclass(value) or inspect.isfunction(value)) and is_ours(value):
            yield from with_members(value)


def test_every_public_name_has_a_docstring():
    missing = {
        f"{each.__module__}.{each.__qualname__}" for each in public_definitions() if not has_docstring(each)
    }
    assert not missing, "\n".join(sorted(missing))
