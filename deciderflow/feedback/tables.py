"""The tables of the review store. A change here needs a revision in `migrations/versions`, and a test compares them.

Times are seconds since 1970. Answers and labels are options as `Answer.answer` spells them.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, false

schema = MetaData()
Number = BigInteger().with_variant(Integer, "sqlite")  # there only such a key is the row's own id


def _key(name: str, kind: Any = Number, *, counts: bool = False) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=counts)


def _columns(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]


# One row, which every change locks first. Numbers come from here, so they rise in the order of the commits.
counters = Table(
    "counters",
    schema,
    _key("id"),
    *_columns(used=Double, decisions=Number, labels=Number, checks=Number),
    *_columns(retrained=Number),  # the count of labels at the last retraining
    # The last training file: of the decisions up to `taught_to`, it lacks those from `kept_from` on whose draw is
    # at most `kept_draw`.
    *_columns(taught_to=Number, kept_from=Number, kept_draw=Double),
)
decisions = Table(
    "decisions",
    schema,
    _key("number"),
    Column("id", Text, nullable=False, unique=True),
    Column("time", Double, nullable=False, index=True),
    *_columns(record=Text, version=Text),
    *_optional(state=Text),  # JSON, like the record; null where the two are the same
    *_columns(answers=Text),  # JSON: the answer, its probability and whether it cleared, by question
    *_columns(draw=Double),  # its private random number
)
labels = Table(
    "labels",
    schema,
    _key("decision"),
    _key("question", Text),
    Column("number", Number, nullable=False, index=True),
    *_columns(label=Text, author=Text, time=Double, blind=Boolean),
)
# How each model answers the newest decisions, whether or not it served them.
scores = Table(
    "scores",
    schema,
    _key("model", Text),
    _key("question", Text),
    _key("decision"),
    *_columns(draw=Double, answer=Text, score=Double),
    *_columns(fixed=Boolean, learnt=Boolean),  # it clears the fixed rule; the model trained on its state
    sqlite_with_rowid=False,  # so that a model's rows lie together
)
checks = Table(
    "checks",
    schema,
    _key("number"),
    *_columns(decision=Number, question=Text, time=Double, open=Boolean),
    *_optional(label=Text),  # the last blind one; null where it is open, or was skipped
    *_optional(ledger=Number, answer=Text, target=Double),  # where the decision cleared
    Index("checks_by_decision", "decision", "question", unique=True),
    Index("open_checks", "open", "number"),
    Index("open_checks_by_question", "open", "question", "time"),
)
# One for each version and question.
accounts = Table(
    "accounts",
    schema,
    _key("id", counts=True),
    *_columns(version=Text, name=Text, model=Text, question=Text, target=Double, confidence=Double),
    *_columns(wealth=Double, bold=Double, granted=Boolean),  # after the first `counted` bets
    *_columns(counted=Number, placed=Number, began_granted=Boolean, was_withdrawn=Boolean),
    *_columns(clears=Boolean, uses_fixed=Boolean, coverage=Double, refreshed=Number),  # the rule of the moment
    *_optional(threshold=Double),
    *_columns(best_coverage=Double),  # of late, since its grant
    # The decisions that it may draw: after `floor`, up to `scored`, and as the training file of its day left them.
    *_columns(floor=Number, scored=Number, taught_to=Number, kept_from=Number, kept_draw=Double),
    *_columns(passed_draw=Double, passed_to=Number),  # it has looked at those within both
    Column("limits", Text, nullable=False, server_default="[]"),  # JSON: the accounts for its options' limits
    Index("accounts_by_version", "version", "question", unique=True),
)
bets = Table(
    "bets",
    schema,
    _key("account"),
    _key("place"),
    Column("check", Number, nullable=False, index=True),
    *_columns(answer=Text),
    *_optional(wrong=Boolean),  # null while its check is open
    Column("held", Boolean, nullable=False, server_default=false()),  # the rule did not take the answer
)
# One for each question, across versions, for as long as the rate and the confidence stay the same.
ledgers = Table(
    "ledgers",
    schema,
    _key("id", counts=True),
    *_columns(question=Text, rate=Double, confidence=Double, since=Double),
    *_columns(cleared=Number, allowed=Double, log_wealth=Double),  # with open checks counted as wrong
)
events = Table(
    "events",
    schema,
    _key("number", counts=True),
    *_columns(time=Double, kind=Text, version=Text, question=Text, in_mlflow=Boolean, in_prefect=Boolean),
)
# The people who may label through a link. Only a hash of the link's secret is kept.
invites = Table("invites", schema, _key("name", Text), *_columns(digest=Text, time=Double))
# What the review page has handed out. A seat is one open page, and nobody else gets its decisions before `until`.
claims = Table("claims", schema, _key("decision"), _key("seat", Text), *_columns(author=Text, until=Double))
# New options that people have asked for, each with the decision that it would be the label of.
proposals = Table(
    "proposals", schema, _key("decision"), _key("question", Text), *_columns(option=Text, author=Text, time=Double)
)
# The decisions that `forget` has removed, so that their gaps are not taken for expiry.
erased = Table("erased", schema, _key("decision"))
# What held, and when. `checked` and `wrong` count the champion's newest checks.
history = Table(
    "history",
    schema,
    _key("question", Text),
    _key("time", Double),
    *_columns(version=Text, state=Text, coverage=Double, checked=Number, wrong=Number),
)
