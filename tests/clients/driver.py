"""The Python side of driver.mjs: one node process, and any number of real clients in it."""

import asyncio
import json
import subprocess
import threading
from concurrent.futures import Future
from itertools import count
from pathlib import Path

from tests.kit import eventually


class Node:
    def __init__(self):
        command = ["node", Path(__file__).with_name("driver.mjs")]
        self._process = subprocess.Popen(command, stdin=-1, stdout=-1, encoding="utf-8")
        self._waiting, self.numbers = {}, count()
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def _read(self):
        for answer in map(json.loads, self._process.stdout):
            if not (future := self._waiting.pop(answer["number"])).cancelled():
                future.set_result(answer["state"])

    def order(self, **order):
        future = self._waiting[number := next(self.numbers)] = Future()
        print(json.dumps(order | {"number": number}), file=self._process.stdin, flush=True)
        return asyncio.ensure_future(asyncio.wait_for(asyncio.wrap_future(future), 30))

    def close(self):
        self._process.kill()
        self._reader.join()
        self._process.communicate()


class Client:
    """`await client.send("hi")` and the other commands of driver.mjs each give a `View`."""

    def __init__(self, node, library):
        self._node, self.library, self._name = node, library, next(node.numbers)

    def __getattr__(self, command):
        async def view(answer):
            return (AgUiView if self.library == "ag-ui" else AiSdkView)(await answer)

        return lambda *args: asyncio.ensure_future(
            view(self._node.order(client=self._name, command=command, args=args))
        )

    async def shows(self, text):
        async def probe():
            return text in (await self.state()).texts

        await eventually(probe)


class View:
    """What a client holds. `shown` is the conversation in order, and `asked` the ids of open approvals."""

    def __init__(self, state):
        self.state, self.messages = state, state.get("messages")

    @property
    def texts(self):
        return [each for each in self.shown if isinstance(each, str)]


class AgUiView(View):
    @property
    def shown(self):
        contents = [(each.get("activityType"), each.get("content")) for each in self.messages]
        return [
            {kind: content["data"]}
            if kind
            else content[0].get("text")
            if isinstance(content, list)
            else content
            for kind, content in contents
        ]

    @property
    def asked(self):
        return [each["id"] for each in self.state["interrupts"]]

    @property
    def error(self):
        last = self.state["events"][-1] if self.state["events"] else {"type": None}
        return self.state.get("thrown") or (None if last["type"] == "RUN_FINISHED" else last["code"])

    def events(self, kind):
        return [each for each in self.state["events"] if each["type"] == kind]


class AiSdkView(View):
    @property
    def shown(self):
        return [
            part["text"] if part["type"] == "text" else {part["type"].removeprefix("data-"): part["data"]}
            for part in self.parts("text", "data-card", "data-result", "data-restart")
        ]

    @property
    def asked(self):
        return [each["approval"]["id"] for each in self.parts() if each.get("state") == "approval-requested"]

    @property
    def error(self):
        error = self.state.get("error")
        return self.state.get("thrown") or (json.loads(error)["code"] if error and error[0] == "{" else error)

    def parts(self, *kinds):
        return [
            part for each in self.messages for part in each["parts"] if part["type"] in kinds or not kinds
        ]
