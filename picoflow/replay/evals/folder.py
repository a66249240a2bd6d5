"""The files of an eval. They are read one at a time, so that a large folder is never all in memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from picoflow.errors import InvalidInput, PicoflowError
from picoflow.operations.session_file import read_session, session_files
from picoflow.replay.evals.recording import Recording
from picoflow.replay.evals.scheduler import Job


class SessionFolder:
    """A folder of exported sessions, or one such file. Raises `InvalidInput` if there is none."""

    def __init__(self, path: Path) -> None:
        try:
            self._files = [path] if path.is_file() else session_files(path)
        except OSError as error:
            raise InvalidInput(
                f"{path} cannot be read: {error.strerror}. To make it: picoflow sessions export --to {path}"
            ) from None
        self.unusable: dict[str, str] = {}
        self.left_out = Counter[str]()
        self.other_turns = 0

    def survey(self, flows: Sequence[str]) -> int:
        """Count the cases. Note the files that cannot be used with these flows, and what is left out."""
        total = 0
        for path, recording in self._recordings():
            if (flow := recording.session.flow) in flows:
                total += len(recording.turns)
                self.left_out += recording.left_out()
                self.other_turns += recording.other_turns()
            else:
                self.unusable[path] = f'{path} is of flow "{flow}", and the app has {", ".join(flows)}.'
        return total

    def jobs(self, repeat: int) -> Iterator[Job]:
        for path, recording in self._recordings():
            document = recording.session.to_json()
            for position, turn in enumerate(recording.turns):
                case = recording.new_case(turn).model_copy(update={"source": path})
                yield from [Job(case, position, document)] * repeat

    def _recordings(self) -> Iterator[tuple[str, Recording]]:
        for file in self._files:
            if (path := str(file)) in self.unusable:
                continue
            try:
                recording = Recording(read_session(file))
            except PicoflowError as error:
                self.unusable[path] = str(error) if path in str(error) else f"{path}: {error}"
            else:
                yield path, recording
