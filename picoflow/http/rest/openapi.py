"""The OpenAPI description, made from the same endpoints and models that serve and validate requests."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema

from picoflow.http.endpoint import Endpoint
from picoflow.http.problems import Problem
from picoflow.http.rest.schemas import Health


def describe(endpoints: Sequence[Endpoint], prefix: str) -> dict[str, Any]:
    """Return the OpenAPI document of an app that serves `endpoints` and is mounted at the path `prefix`."""
    models: list[Any] = [Problem, Health, *(e.response_model for e in endpoints if e.response_model)]
    models += [each.request_model for each in endpoints if each.method == "POST" or each.optional_body]
    models += [model for each in endpoints for model in each.events.values()]
    references, schemas = models_json_schema(
        [(m, "validation") for m in models], ref_template="#/components/schemas/{model}"
    )

    def content(model: Any, media_type: str = "application/json") -> dict[str, Any]:
        return {media_type: {"schema": references[model, "validation"]}} if model else {}

    problem = {
        "description": "A problem, with a stable `code`.",
        "content": content(Problem, "application/problem+json"),
    }
    health = {"200": {"description": "The store answers.", "content": content(Health)}, "default": problem}
    paths: dict[str, Any] = {"/healthz": {"get": {"operationId": "health", "responses": health}}}
    for each in endpoints:
        # OpenAPI 3.1 has no way to describe the events of a stream, so an extension does.
        events = {name: references[model, "validation"] for name, model in each.events.items()}
        stream = {"text/event-stream": {"x-events": events} if events else {}} if each.streams else {}
        operation: dict[str, Any] = {
            "operationId": each.handler.__name__,
            "summary": each.handler.__doc__,
            "parameters": _parameters(each),
            "responses": {
                str(each.status): {"description": "Done.", "content": content(each.response_model) | stream},
                **({"204": {"description": "There is nothing to give."}} if each.may_be_empty else {}),
                "default": problem,
            },
        }
        if not each.promised:
            operation |= {"x-internal": True, "description": "It serves the console, and may change."}
        if each.method == "POST" or each.optional_body:
            operation["requestBody"] = {
                "required": not each.optional_body,
                "content": content(each.request_model),
            }
        paths.setdefault(each.path, {})[each.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "picoflow", "version": version("picoflow-engine")},
        "servers": [{"url": prefix or "/"}],
        "paths": paths,
        "components": {"schemas": schemas["$defs"]},
    }


def _parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    text = {"type": "string"}
    query = {} if endpoint.method == "POST" else endpoint.request_model.model_json_schema()["properties"]
    return [
        *(
            {"name": name, "in": "path", "required": True, "schema": text}
            for name in re.findall(r"{(\w+)}", endpoint.path)
        ),
        *({"name": name, "in": "header", "schema": text} for name in endpoint.headers),
        *({"name": name, "in": "query", "schema": schema} for name, schema in query.items()),
    ]
