"""options.lock.json keeps the order of options from run to run, so that a letter keeps its meaning."""

from collections.abc import Sequence
from pathlib import Path

from deciderflow.core.data.text import listed, nearest, normalise, quoted
from deciderflow.core.files import StoredFile

LOCK_FILE = "options.lock.json"


class OptionLock(StoredFile):
    options: dict[str, list[str]]  # by question id


class OptionOrder:
    def __init__(self, root: Path) -> None:
        self._path = root / LOCK_FILE
        self._before = OptionLock.read(self._path).options if self._path.exists() else {}
        self._options = dict(self._before)

    def earlier(self, question: str) -> list[str]:
        return self._before.get(question, [])

    def arrange(self, question: str, seen: Sequence[str], notes: list[str]) -> list[str]:
        """The earlier options in their order and spelling, and then the new ones."""
        present, old = set(map(normalise, seen)), self._options.get(question, [])
        if old and present.isdisjoint(map(normalise, old)):
            notes.append(f"{question}: no label in {LOCK_FILE} is in the data, so the order of options starts afresh.")
            old = []
        known = set(map(normalise, old))
        new = sorted(name for name in seen if normalise(name) not in known)
        self._options[question] = old + new
        options = old + new
        while options and normalise(options[-1]) not in present:  # no later letter depends on it
            options.pop()
        for name in new if old else []:
            notes.append(
                f"{question}: {quoted(name)} is a new label, and becomes a new last option. "
                f"If it is a typo, the nearest old one is {quoted(nearest(name, old))}."
            )
        if held := [name for name in options if normalise(name) not in present]:
            notes.append(
                f"{question}: {listed(held)} vanished from the training data. Each stays an option, so that later "
                "options keep their letters. To drop it, list the options in `criteria`."
            )
        if dropped := old[len(options) :]:
            notes.append(f"{question}: {listed(dropped)} vanished from the training data, and from the options.")
        return options

    def save(self) -> None:
        if self._options != self._before:
            OptionLock(options=self._options).write(self._path)
