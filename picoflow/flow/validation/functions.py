"""Validates the declaration of a tool, an effect or a job."""

from collections.abc import Iterable
from typing import Any, get_origin

from picoflow.errors import FlowError, suggest
from picoflow.flow.callables import inspect_callable, layers_of, signature_of, wanted_keywords
from picoflow.flow.functions import ActionDefinition, Approval, DeclaredFunction, Effect, Job, Tool
from picoflow.flow.options import (
    validate_duration,
    validate_flag,
    validate_list_of_names,
    validate_whole_number,
)
from picoflow.flow.validation.callables import (
    is_cached,
    refuse_action,
    validate_hook,
    validate_keywords,
    validate_kind,
)


def validate_function(function: DeclaredFunction[..., Any]) -> None:
    what = f'{function.kind} "{function.name}"'
    validate_kind(function.fn, what, cache=isinstance(function, Tool))
    _validate_redeclaration(function, what)
    _validate_takes_arguments(function.fn, what, function)
    if function.when is not None:
        validate_hook(function.when, f"the `when` of {what}", ["ctx"], sync=True, cache=False)
    if isinstance(function, Tool):
        validate_flag(function.visible, f"the `visible` of {what}")
        validate_flag(function.pure, f"the `pure` of {what}")
        validate_cached_arguments(function, what)
    if isinstance(function, ActionDefinition):
        _validate_action_options(function, what)
    if isinstance(function, Effect):
        _validate_effect(function, what)


def validate_cached_arguments(function: DeclaredFunction[..., Any], what: str) -> None:
    """Refuse a function under `functools.lru_cache` if one of its arguments cannot be hashed."""
    if is_cached(function.fn) and function.schema is None:
        found = inspect_callable(function.fn, function.name)
        kinds = [found.resolve(each.annotation) for each in found.parameters]
        validate_kind(function.fn, what, cache=all((get_origin(k) or k).__hash__ is not None for k in kinds))


def _validate_redeclaration(function: DeclaredFunction[..., Any], what: str) -> None:
    """Refuse a second declaration of a function that would bypass the rules of the first."""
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


def _validate_takes_arguments(fn: Any, what: str, function: DeclaredFunction[..., Any]) -> None:
    for names in (function.signature.names, function.signature.always_given):
        validate_keywords(fn, what, function.name, names)


def _validate_action_options(function: ActionDefinition[..., Any], what: str) -> None:
    validate_duration(function.timeout, f"the timeout of {what}")
    if function.depends_on is not None:
        validate_hook(
            function.depends_on,
            f"the `depends_on` of {what}",
            ["state"],
            sync=True,
            cache=False,
            allow_class=True,
        )
    if function.outcome_hook is not None:
        validate_hook(function.outcome_hook, f"the `on_outcome` of {what}", ["ctx", "outcome"], cache=False)
    for validator in function.validators:
        place = f"the `validate` of {what}"
        validate_kind(validator, place, sync=True, cache=False)
        refuse_action(validator, place)
        _validate_takes_arguments(validator, place, function)
    if not isinstance(function.exclusive, bool):
        _validate_takes_some_arguments(function.exclusive, "exclusive", function, what)


def _validate_takes_some_arguments(
    fn: Any, role: str, function: DeclaredFunction[..., Any], what: str
) -> None:
    """Validate a sync function that has no `ctx`, and is given those of the arguments that it names."""
    place = f"the `{role}` of {what}"
    validate_kind(fn, place, sync=True, allow_class=True)
    refuse_action(fn, place)
    if signature_of(fn) is None:
        raise FlowError(f"the arguments of {place} cannot be read. Use a lambda that names them.")
    wanted, signature = wanted_keywords(fn), function.signature
    _validate_argument_names(wanted or (), function, what)
    for names in (signature.names, signature.always_given) if wanted is None else (wanted,):
        validate_keywords(fn, place, function.name, names, positional=0)


def _validate_effect(effect: Effect[..., Any], what: str) -> None:
    validate_flag(effect.idempotent, f"the `idempotent` of {what}")
    hooks = [("check", checker) for checker in effect.checkers]
    hooks += [] if effect.reconciler is None else [("reconcile", effect.reconciler)]
    for role, fn in hooks:
        place = f"the `{role}` of {what}"
        validate_kind(fn, place, cache=False)
        refuse_action(fn, place, Effect)
        _validate_takes_arguments(fn, place, effect)
    if effect.approval is not None:
        _validate_approval(effect.approval, effect, what)


def validate_approval_options(approval: Any, what: str) -> None:
    """Validate all of an approval that does not depend on its effect's arguments."""
    if not isinstance(approval, Approval):
        raise FlowError(f"the approval of {what} must be Approval() or Approval(role=...).")
    if approval.role is not None and not (isinstance(approval.role, str) and approval.role.strip()):
        raise FlowError(f"the `role` of {what} must be the name of one role, or None to ask the owner.")
    validate_duration(approval.expires, f"the `expires` of {what}")
    validate_list_of_names(approval.editable, f"the `editable` of {what}")
    validate_whole_number(approval.count, f"the `count` of {what}", 1)
    validate_flag(approval.in_chat, f"the `in_chat` of {what}")
    if approval.count > 1 and approval.role is None:
        raise FlowError(
            f"{what} needs {approval.count} people, and a session has one owner. Give it a role=."
        )
    if approval.in_chat and approval.role is not None:
        raise FlowError(
            f"{what} has both in_chat and a role, and only the owner can answer in chat. To ask both, let "
            "the owner confirm one effect, and propose the other from its on_outcome."
        )
    for role, fn in (("summary", approval.summary), ("when", approval.when)):
        if fn is not None:
            validate_kind(fn, f"the `{role}` of {what}", sync=True, allow_class=role == "summary")


def _validate_approval(approval: Any, effect: Effect[..., Any], what: str) -> None:
    validate_approval_options(approval, what)
    _validate_argument_names(approval.editable, effect, what)
    if approval.summary is not None:
        _validate_takes_some_arguments(approval.summary, "summary", effect, what)
    if approval.when is not None:
        place = f"the `when` of {what}"
        refuse_action(approval.when, place)
        _validate_takes_arguments(approval.when, place, effect)
    if not effect.declares_dependency:
        raise FlowError(
            f"{what} has an approval, so it must say which state the approval rests on: "
            "pass depends_on=lambda state: ..., or depends_on=None."
        )


def _validate_argument_names(wanted: Iterable[str], function: DeclaredFunction[..., Any], what: str) -> None:
    names = function.signature.names
    for name in wanted:
        if name not in names:
            raise FlowError(f'{what} has no argument "{name}". {suggest(name, names)}')
