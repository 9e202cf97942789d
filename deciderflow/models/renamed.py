"""A model under today's names for its options. It is asked as it learnt, so its certificate still holds."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee

from deciderflow.core.aliases import ALIASES_FILE, Aliases
from deciderflow.core.formats.thresholds import Thresholds
from deciderflow.core.formats.versions import INDEX_FILE, RELEASES, Index
from deciderflow.core.questions import Question
from deciderflow.core.workspace import Workspace
from deciderflow.models.answers import Answer, Asked, answer_all
from deciderflow.models.folder import ModelFolder
from deciderflow.models.scorer import Scorer


def aliases_of(folder: ModelFolder) -> Aliases:
    place = folder.path.resolve().parent
    if place.name == RELEASES and (place.parent / INDEX_FILE).is_file():
        return Index.of(Workspace(place.parent)).aliases
    return Aliases.model_validate(folder.read_json(ALIASES_FILE) or {})


class Renamed:
    """A client may also go on asking a question as it was learnt, and then gets the old names."""

    def __init__(self, learnt: Mapping[str, Question], aliases: Aliases) -> None:
        self._learnt = learnt
        # By the meaning of each wording: its id as learnt, and its name for each option. Requests may be under way
        # when the aliases change, so none is forgotten.
        self._wordings = {asked.meaning: (id, asked.names) for id, asked in learnt.items()}
        self.follow(aliases)

    def follow(self, aliases: Aliases) -> None:
        retired, questions = aliases.retired(self._learnt), {}
        for id, asked in self._learnt.items():
            today = questions[id if id in retired else aliases.question(id)] = aliases.as_today(id, asked)
            names = {today.label_of(name): name for name in today.names}
            answers = map(asked.label_of, asked.names)
            self._wordings[today.meaning] = id, [names.get(aliases.option(id, old)) or names[old] for old in answers]
        self._aliases, self._retired, self.questions = aliases, retired, questions

    def learnt(self, question: Question) -> Question:
        """Any other stays as it is."""
        if not (self._aliases and (found := self._wordings.get(question.meaning))):
            return question
        return question if (own := self._learnt[found[0]]).meaning == question.meaning else own

    def as_learnt(self, id: str, answer: Answer) -> Answer:
        """As the review store keeps it."""
        if id not in self._aliases.options:
            return answer
        options = list(map(self._learnt[id].label_of, self._learnt[id].names))
        name = answer.answer
        return answer if name in options else answer._replace(answer=self._aliases.learnt(id, name, options))

    def answer_all(
        self, scorer: Scorer, thresholds: Thresholds | None, records: Iterable[Asked]
    ) -> Iterator[dict[str, Answer]]:
        if not self._aliases:
            return answer_all(scorer, thresholds, records)
        ahead, behind = tee(records)
        learnt = ((state, {id: self.learnt(asked) for id, asked in questions.items()}) for state, questions in ahead)
        return (
            {id: self._as_asked(questions[id], answer) for id, answer in answers.items()}
            for answers, (_, questions) in zip(answer_all(scorer, thresholds, learnt), behind, strict=True)
        )

    def _as_asked(self, question: Question, answer: Answer) -> Answer:
        if (found := self._wordings.get(question.meaning)) is None:
            return answer
        (id, names), shares = found, answer.probabilities
        clears = answer.clears and answer.answer not in self._retired.get(id, ())
        if self.learnt(question) is question:
            return answer._replace(clears=clears)
        merged = dict.fromkeys(question.names, 0.0)
        for name, share in zip(names, shares.values(), strict=True):
            merged[name] += share
        best, certified = max(merged, key=merged.__getitem__), names[list(shares.values()).index(answer.probability)]
        return answer._replace(
            answer=question.label_of(best),
            probability=min(merged[best], 1.0),
            clears=clears and best == certified,
            probabilities=merged,
        )
