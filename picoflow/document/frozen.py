"""JSON that cannot be changed, for values that the cache shares with the application's code.

Copying a long history for every model call would be too slow, so it is frozen once instead. These classes are
still a `dict` and a `list` to every reader, and a copy of one is an ordinary container again.
"""

from typing import Any, NoReturn

from picoflow.document.records import Message

_CONTAINERS = frozenset({dict, list})


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(
        "This value belongs to the session, and cannot be changed. Change a copy.deepcopy() of it."
    )


class FrozenDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def frozen(value: Any) -> Any:
    """Return the value with each plain dict and list in it replaced by a frozen one."""
    if type(value) is dict:
        if _CONTAINERS.isdisjoint(map(type, value.values())):  # As most are. This way is twice as fast.
            return FrozenDict(value)
        return FrozenDict({key: frozen(item) for key, item in value.items()})
    return FrozenList(map(frozen, value)) if type(value) is list else value


def freeze_payloads(message: Message) -> Message:
    """Freeze the JSON inside a message, in place. Nothing but the engine may hold the message yet."""
    if message.data is not None or message.provider_data is not None:
        vars(message).update(data=frozen(message.data), provider_data=frozen(message.provider_data))
    for call in message.calls:
        fields = vars(call)
        fields["args"] = frozen(call.args)
        if call.provider_data is not None:
            fields["provider_data"] = frozen(call.provider_data)
    return message
