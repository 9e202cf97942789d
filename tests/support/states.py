"""States that hold nothing to decide on."""

INVISIBLE = ["\u200b", "\ufeff\u00ad \u2060", "\0\x1b", "\u3164\u2800", "\ufe0f\U000e0020"]
EMPTY = [
    None,
    "",
    " \t\r\n\u00a0\u3000",
    *INVISIBLE,
    {},
    [],
    [""],
    [{"a": None}, []],
    {"text": None},
    {"text": "\u200b"},
]
