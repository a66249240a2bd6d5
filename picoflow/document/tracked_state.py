"""One state, as JSON and as a pydantic model, with as few conversions between the two as possible.

A turn asks for its state's JSON many times: around each tool, before nested work, and at its end. While a
watch shows that the model is as it was, the last answer still holds. After a change, the codec writes and
checks the state again, but for the items of its long collections that are still as they were.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from picoflow.document import known_items, patch
from picoflow.document.codec import Codec
from picoflow.document.json_values import LONG, depth_of, safe_error_summary
from picoflow.document.known_items import Collection, Group
from picoflow.document.layout import FieldPath, collections_in
from picoflow.document.watch import Watch
from picoflow.errors import FlowError, InvalidInput

_DEEPEST = 190
"""How deeply a stored state may be nested. It may have been written under another `Limits.json_depth`."""
_Collections = dict[FieldPath, Collection]


@lru_cache(maxsize=512)
def _codec(model: type[BaseModel]) -> Codec:
    return Codec(model, is_state=True)


def restore(model: type[BaseModel], stored: Any, path: str) -> BaseModel:
    """Build a state from its stored JSON. An error names the place by `path`."""
    return _read(model, to_json(stored), path)


def _read(model: type[BaseModel], text: bytes, path: str) -> BaseModel:
    try:
        state: BaseModel = _codec(model).decode_text(text)
    except ValidationError as error:
        raise InvalidInput(f"{path} does not fit {model.__name__}. {safe_error_summary(error)}") from None
    return state


def as_json(state: BaseModel, path: str, depth: int = 64) -> Any:
    """A state in the form in which it is stored, whether or not it will come back from that."""
    return _codec(type(state)).encode_unchecked(state, path, depth)


def empty_state(model: type[BaseModel], flow: str) -> Any:
    """The JSON of the state with which the flow of this name starts."""
    try:
        return as_json(restore(model, {}, "an empty state"), "state")
    except InvalidInput as error:
        raise FlowError(f'Flow "{flow}": {error}. Give each field a default.') from None


class TrackedState:
    """A state that was read from `stored`, and that code may then change. Its dumps share their parts."""

    def __init__(self, model: type[BaseModel], stored: Any, path: str) -> None:
        """Raises `InvalidInput` if the stored JSON does not fit the model."""
        self.model, self.stored, self._path, self._codec = model, stored, path, _codec(model)
        self._text = to_json(stored)
        self._lock = threading.RLock()  # Sync tools use the state from other threads.
        self._unused: BaseModel | None = _read(model, self._text, path)
        """The model that was read, until any code is given it."""
        self._in_use: BaseModel | None = None
        """The model that code may change, once it has been asked for."""
        self.first_fields: dict[str, Any] = {}
        """The object that each field held when code was given the model."""
        self._watch: Watch | None = None
        """Watches the model as it was when `_json` was made, but for the items that `_groups` watch."""
        self._groups: dict[FieldPath, list[Group]] = {}
        self.as_read = stored
        """The JSON that today's model makes of the stored JSON. It is the same object if nothing differs."""
        if not self._codec.writes_as(self._unused, self._text):
            written = self._codec.encode_unchecked(self._unused, path, _DEEPEST)
            self.as_read = stored if patch.same(stored, written) else written
        self._depth_as_read = depth_of(self._text if self.as_read is stored else to_json(self.as_read))
        """If this is over today's limit, then even the parts that are unchanged have to be checked."""
        self._json = self.as_read
        """The model's JSON, for as long as `_is_unchanged`."""
        # A model that was read from the very JSON that it writes has already made the round trip.
        self._is_checked = self._json is stored and self._codec.writes_everything

    @property
    def value(self) -> BaseModel:
        """The model itself, for code to read and change."""
        with self._lock:
            if self._in_use is None:
                self._in_use = self._take_unused()
                self.first_fields = self.fields()
                if self._is_checked:
                    self._remember(self._json, *self._look())
                else:
                    self._watch = Watch([self._in_use])
            return self._in_use

    def fields(self) -> dict[str, Any]:
        """Return the object that each field holds, or nothing if no code has been given the model."""
        return {} if self._in_use is None else dict(vars(self._in_use))

    def _take_unused(self) -> BaseModel:
        unused, self._unused = self._unused, None
        return _read(self.model, self._text, self._path) if unused is None else unused

    def copy_of(self, dumped: Any) -> BaseModel:
        """Return a model that shares nothing with this one, from what `dump` has just given."""
        with self._lock:
            if dumped is self.stored and self._is_checked:
                return self._take_unused()
        return restore(self.model, dumped, self._path)

    def dump(self, depth: int) -> Any:
        """Return the state as plain JSON, whether or not it will come back from that."""
        with self._lock:
            if self._depth_as_read > depth:
                return self._codec.encode_unchecked(self.value, self._path, depth)
            if self._is_unchanged():
                return self._json
            encode, collections = self._codec.encode_unchecked, self._look()[1] if self._groups else {}
            return self._write(collections, lambda state: [encode(state, self._path, depth)])[0]

    def dump_storable(self, depth: int) -> Any:
        """Do as `dump` does, but refuse a value that JSON would change, unless it is not even valid."""
        try:
            return self._dump_checked(depth)[0]
        except InvalidInput:
            return self._codec.encode(self.value, self._path, depth)

    def dump_validated(self, depth: int) -> Any:
        """Return the JSON of the state as validation makes it, or raise `InvalidInput`."""
        return self._dump_checked(depth)[1]

    def _dump_checked(self, depth: int) -> list[Any]:
        """Return the JSON before and after validation, and remember it if validation changed nothing."""
        with self._lock:
            if self._depth_as_read > depth:
                return list(self._codec.encode_twice(self.value, self._path, depth))
            if self._is_unchanged() and self._is_checked:
                return [self._json, self._json]
            watch, collections = self._look()
            forms = self._write(collections, lambda it: self._codec.encode_twice(it, self._path, depth))
            # A tool in another thread may have changed the state while it was being written.
            is_still = watch.is_unchanged() and all(c.new_items_are_unchanged() for c in collections.values())
            if is_still and forms[0] is forms[1]:
                self._remember(forms[0], watch, collections)
            return forms

    def _is_unchanged(self) -> bool:
        """Return whether `_json` is still the model's JSON. Forget each watch that has seen a change."""
        for path, groups in self._groups.items():
            self._groups[path] = [group for group in groups if group.watch.is_unchanged()]
            if len(self._groups[path]) < len(groups):
                self._watch = None
        if self._watch and not self._watch.is_unchanged():
            self._watch = None
        return self._in_use is None or self._watch is not None

    def _look(self) -> tuple[Watch, _Collections]:
        """Start to watch the state as it is now. Each long collection watches its own items."""
        found = collections_in(self.value, self._codec.layout)
        long = {path: value for path, value in found.items() if len(value) > LONG}
        watch = Watch([self.value], shallow=list(long.values()))
        return watch, {path: Collection(value, self._groups.get(path, [])) for path, value in long.items()}

    def _remember(self, checked: Any, watch: Watch, collections: _Collections) -> None:
        self._json, self._is_checked, self._watch = checked, True, watch
        self._groups = {
            path: collection.groups(known_items.part_at(checked, path))
            for path, collection in collections.items()
        }

    def _write(self, collections: _Collections, encode: Callable[[BaseModel], Any]) -> list[Any]:
        """Return each form of JSON that `encode` gives, having given it as little as possible."""
        if collections:
            # A refusal is found again in the whole state, where it has the right index in its path.
            with suppress(InvalidInput, ValueError):
                forms = encode(known_items.without_known_items(self.value, collections))
                whole = {id(form): known_items.with_known_items(form, collections) for form in forms}
                return [whole[id(form)] for form in forms]
        return list(encode(self.value))


UnusedStates = dict[str, TrackedState]
"""States that were read to check a session, by their paths. A turn takes them, to save reading them again."""
