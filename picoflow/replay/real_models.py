"""Asking real models for the sandbox, which has neither a network nor the caller's keys."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import TypeGuard

from pydantic import BaseModel

from picoflow.document.records import Usage
from picoflow.engine import Engine
from picoflow.errors import InvalidInput
from picoflow.flow.flow import Flow
from picoflow.flow.step import Step, chooses_model
from picoflow.limits import Limits
from picoflow.models.protocol import Model, ModelReply, ModelRequest
from picoflow.operations.loader import flows_of, load_app
from picoflow.replay.exceptions import error_text
from picoflow.runtime.live_io import LiveIO


class Question(BaseModel, defer_build=True):
    """What the sandbox sends when its flow calls a model."""

    request: ModelRequest
    limits: Limits
    choices: list[str | int] = []
    """The app's own model and its fallback. Each is a name, or a position in `model_objects`."""


class Answer(BaseModel, defer_build=True):
    """How the call ended, after any retries and the fallback. It has either a reply or a failure."""

    model: str = ""
    reply: ModelReply | None = None
    failure: str | None = None
    usage: Usage = Usage()
    retries: tuple[str, ...] = ()


class RealModels:
    """The caller's end. It asks `model` if there is one, and otherwise the app's own."""

    def __init__(self, app: str, folder: str, model: Model | str | None) -> None:
        self._app, self._folder, self._model = app, folder, model

    @cached_property
    def _objects(self) -> list[Model]:
        # This is the only reason to import the app outside the sandbox, so it waits until it is needed.
        return model_objects(load_app(self._app, self._folder))

    async def answer(self, question: Question) -> Answer:
        request, step = question.request, Step(question.request.step)
        choices = [self._objects[each] if isinstance(each, int) else each for each in question.choices]
        step.model, step.fallback = [*choices, None, None][:2]
        io = LiveIO(lambda: datetime.now(UTC), question.limits, self._model)
        result = await io.call_model("", step, request, lambda: None)
        answer = Answer(model=result.model, usage=result.usage, retries=result.retries)
        if isinstance(outcome := result.reply_or_error, Exception):
            answer.failure = error_text(outcome)
        else:
            answer.reply = outcome
        return answer


def model_objects(app: Flow | Engine) -> list[Model]:
    """List the `Model` objects that an app may ask, in an order that is the same in every process."""
    flows = [inner for flow in flows_of(app).values() for inner in flow.with_inner_flows()]
    declared = [each for flow in flows for step in flow.steps for each in (step.model, step.fallback)]
    found: list[object] = [app.config.model if isinstance(app, Engine) else None, *declared]
    for function in filter(chooses_model, declared):  # It may return any model that its module has.
        found += getattr(function, "__globals__", {}).values()
    return [each for each in found if _is_model(each)]


def _is_model(value: object) -> TypeGuard[Model]:
    return not isinstance(value, type) and callable(getattr(type(value), "reply", None))


def choices_of(app: Flow | Engine, step: Step) -> list[str | int]:
    """Name the step's model and its fallback in a way that the caller's process can look up."""
    override = app.config.model if isinstance(app, Engine) else None
    wanted: Sequence[object] = [override] if override else [step.model, step.fallback]
    positions = {id(each): position for position, each in enumerate(model_objects(app))}
    if not any(wanted):
        raise InvalidInput(f'Step "{step.name}" has no model. Name one with --model.')
    try:
        return [each if isinstance(each, str) else positions[id(each)] for each in wanted if each]
    except KeyError:
        raise InvalidInput(
            f'Step "{step.name}" chose a model object that its module does not hold in a variable, so it '
            "cannot be asked from the sandbox. Name a model with --model."
        ) from None
