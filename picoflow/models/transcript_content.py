"""Reads the `content` of one message in OpenAI's chat format, as text and attachments.

`where` names the value in errors, as in "history[3].content". No error quotes what a user wrote.
"""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel

from picoflow.document.json_values import replace_surrogates
from picoflow.document.records import Attachment
from picoflow.errors import InvalidInput

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)((?:;[^;,]*)*),", re.IGNORECASE)
_KEYWORD = re.compile(r"\s{0,4}(?:[^\W\d][\w.-]{0,39})?\s{0,4}")
_WEB_URL = re.compile(r"https?://(?=\S)", re.IGNORECASE)
_IMAGE_EXTENSION = re.compile(r"[^?#]*\.(png|gif|webp)(?:[?#]|$)", re.IGNORECASE)


def as_object(value: object, where: str) -> Mapping[str, Any]:
    """Return the fields of a mapping, or of an object from a provider's SDK."""
    if isinstance(value, BaseModel):
        return dict(value)
    if not isinstance(value, Mapping):
        raise InvalidInput(f"{where} must be an object, not {_type_name(value)}.")
    return value


def as_list(value: object, where: str) -> Sequence[object]:
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise InvalidInput(f"{where} must be a list, not {_type_name(value)}.")
    return value


def as_string(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{where} must be a string, not {_type_name(value)}.")
    return replace_surrogates(value)


def quoted_keyword(value: object) -> str:
    """Quote a role, a type or a field's name for a message, unless it looks like someone's own text."""
    if not isinstance(value, str):
        return _type_name(value)
    # JSON's escapes show a letter or a space that only looks like the right one.
    return json.dumps(value) if _KEYWORD.fullmatch(value) else f"a text of {len(value):,} characters"


def read_part(value: object, where: str) -> str | Attachment:
    """Return one item of a `content` that is a list."""
    if isinstance(value, str):
        return replace_surrogates(value)
    part = as_object(value, where)
    match kind := part.get("type"):
        case "text" | "refusal":
            return as_string(part.get(kind), f"{where}.{kind}")
        case "image_url":
            return _image(part.get(kind), f"{where}.image_url")
        case "file":
            return _file(as_object(part.get(kind), f"{where}.file"), f"{where}.file")
    raise InvalidInput(
        f'{where}.type must be "text", "refusal", "image_url" or "file", not {quoted_keyword(kind)}. '
        "Convert the part to one of those, or remove it."
    )


def _image(value: object, where: str) -> Attachment:
    url = as_string(value if isinstance(value, str) else as_object(value, where).get("url"), f"{where}.url")
    if not (scheme := _WEB_URL.match(url)):
        return _from_data_url(url, f"{where}.url", "an HTTP or HTTPS address, or a data URL")
    # Nothing is downloaded, so the address is the only clue to the type.
    extension = _IMAGE_EXTENSION.match(url)
    media_type = f"image/{extension[1].lower() if extension else 'jpeg'}"
    return Attachment(media_type=media_type, url=scheme[0].lower() + url[scheme.end() :])


def _file(file: Mapping[str, Any], where: str) -> Attachment:
    if not file.get("file_data"):
        raise InvalidInput(f"{where} needs file_data. A file_id works only at the provider that issued it.")
    name = as_string(file.get("filename") or "", f"{where}.filename") or None
    where = f"{where}.file_data"
    attachment = _from_data_url(as_string(file["file_data"], where), where, "a data URL")
    return attachment.model_copy(update={"name": name})


def _from_data_url(url: str, where: str, expected: str) -> Attachment:
    if not (header := _DATA_URL.match(url)):
        raise InvalidInput(f'{where} must be {expected} such as "data:image/png;base64,...".')
    content = unquote_to_bytes(url[header.end() :])
    if header[2].lower().endswith(";base64"):
        try:
            digits = b"".join(content.split()).rstrip(b"=").translate(bytes.maketrans(b"-_", b"+/"))
            content = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
        except ValueError:
            raise InvalidInput(f"{where} is not valid base64. Was it cut short in a log?") from None
    if not content:
        raise InvalidInput(f"{where} holds no data.")
    return Attachment.from_bytes(content, media_type=header[1].lower())


def _type_name(value: object) -> str:
    return "null" if value is None else type(value).__name__
