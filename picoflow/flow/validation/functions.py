"""Mistakes in the declaration of a tool, an effect or a job."""

from collections.abc import Iterable
from typing import Any, get_origin

from picoflow.errors import FlowError, suggest
from picoflow.flow.callables import inspect_callable, layers_of, signature_of
from picoflow.flow.functions import ActionDefinition, Approval, DeclaredFunction, Effect, Job, Tool
from picoflow.flow.validation.callables import (
    check_hook,
    check_keywords,
    check_kind,
    is_cached,
    refuse_action,
)
from picoflow.flow.validation.options import check_duration, check_flag, check_list_of_names


def check_function(function: DeclaredFunction[..., Any]) -> None:
    what = f'{function.kind} "{function.name}"'
    check_kind(function.fn, what, cache=isinstance(function, Tool))
    _check_stacking(function, what)
    _check_takes_arguments(function.fn, what, function)
    if isinstance(function, Tool):
        check_flag(function.pure, f"the `pure` of {what}")
        check_cached_arguments(function, what)
    if isinstance(function, ActionDefinition):
        _check_deferred(function, what)
    if isinstance(function, Effect):
        _check_effect(function, what)


def check_cached_arguments(function: DeclaredFunction[..., Any], what: str) -> None:
    """A cached function works only while each of its arguments can be hashed."""
    if is_cached(function.fn) and function.schema is None:
        found = inspect_callable(function.fn, function.name)
        kinds = [found.resolve(each.annotation) for each in found.parameters]
        check_kind(function.fn, what, cache=all((get_origin(k) or k).__hash__ is not None for k in kinds))


def _check_stacking(function: DeclaredFunction[..., Any], what: str) -> None:
    """One function may be declared twice, unless one declaration is a way round the other's rules."""
    for inner in layers_of(function)[1:]:
        if not isinstance(inner, DeclaredFunction) or (isinstance(function, Job) and isinstance(inner, Tool)):
            continue
        if inner.kind != function.kind:
            raise FlowError(
                f'{what} is also declared as the {inner.kind} "{inner.name}". Keep one declaration, and list '
                "it in tools=[...] wherever it is needed."
            )
        if not function.keeps_guards_of(inner):
            raise FlowError(
                f'{what} would run "{inner.name}" without its approval or its checks. List that one in '
                "tools=[...], and do not declare it again."
            )


def _check_takes_arguments(fn: Any, what: str, function: DeclaredFunction[..., Any]) -> None:
    for names in (function.signature.names, function.signature.always_given):
        check_keywords(fn, what, function.name, names)


def _check_deferred(function: ActionDefinition[..., Any], what: str) -> None:
    check_duration(function.timeout, f"the timeout of {what}")
    if function.depends_on is not None:
        check_hook(
            function.depends_on,
            f"the `depends_on` of {what}",
            ["state"],
            sync=True,
            cache=False,
            makes_value=True,
        )
    if function.outcome_hook is not None:
        check_hook(function.outcome_hook, f"the `on_outcome` of {what}", ["ctx", "outcome"], cache=False)
    if not isinstance(function.exclusive, bool):
        place = f"the `exclusive` of {what}"
        check_kind(function.exclusive, place, sync=True, makes_value=True)
        refuse_action(function.exclusive, place)
        if signature_of(function.exclusive) is None:
            raise FlowError(f"the arguments of {place} cannot be read. Use a lambda that names them.")
        wanted = function.exclusive_on
        _check_are_arguments(wanted or (), function, what)
        signature = function.signature
        for names in (signature.names, signature.always_given) if wanted is None else (wanted,):
            check_keywords(function.exclusive, place, function.name, names, positional=0)


def _check_effect(effect: Effect[..., Any], what: str) -> None:
    check_flag(effect.idempotent, f"the `idempotent` of {what}")
    hooks = [("check", checker) for checker in effect.checkers]
    hooks += [] if effect.reconciler is None else [("reconcile", effect.reconciler)]
    for role, fn in hooks:
        place = f"the `{role}` of {what}"
        check_kind(fn, place, cache=False)
        refuse_action(fn, place, Effect)
        _check_takes_arguments(fn, place, effect)
    if effect.approval is not None:
        _check_approval(effect.approval, effect, what)


def _check_approval(approval: Any, effect: Effect[..., Any], what: str) -> None:
    if not isinstance(approval, Approval):
        raise FlowError(f"the approval of {what} must be Approval() or Approval(role=...).")
    if approval.role is not None and not (isinstance(approval.role, str) and approval.role.strip()):
        raise FlowError(f"the `role` of {what} must be the name of one role, or None to ask the owner.")
    check_duration(approval.expires, f"the `expires` of {what}")
    check_list_of_names(approval.editable, f"the `editable` of {what}")
    _check_are_arguments(approval.editable, effect, what)
    if approval.when is not None:
        place = f"the `when` of {what}"
        check_kind(approval.when, place, sync=True)
        refuse_action(approval.when, place)
        _check_takes_arguments(approval.when, place, effect)
    if not effect.declares_dependency:
        raise FlowError(
            f"{what} has an approval, so it must say which state the approval rests on: "
            "pass depends_on=lambda state: ..., or depends_on=None."
        )


def _check_are_arguments(wanted: Iterable[str], function: DeclaredFunction[..., Any], what: str) -> None:
    names = function.signature.names
    for name in wanted:
        if name not in names:
            raise FlowError(f'{what} has no argument "{name}". {suggest(name, names)}')
