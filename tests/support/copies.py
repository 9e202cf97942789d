"""The sample's tickets, as an export repeats them."""

import csv
import random

from support import SAMPLE

with SAMPLE.open(encoding="utf-8", newline="") as stream:
    TICKETS = [(row["text"], row["team"]) for row in csv.DictReader(stream)]
DISCLAIMER = (
    "This email and any attachments are confidential and intended solely for the addressee. If you have received it in "
    "error, please notify the sender and delete it. We accept no liability for damage caused by viruses sent with it."
)


def with_order(text, pick):
    return f"{text} Order {pick.randrange(10**5)}."


def as_email(text, pick):
    def name():
        return "".join(pick.choice("bdklmnrst") + pick.choice("aeiou") for _ in range(3)).title()

    openings = ["", "Re: ", "Fwd: RE: ", f"Hi {name()},\n", "Dear Sir or Madam,\n", f"This is {name()} {name()}. "]
    endings = [
        f" (ref #{pick.randrange(999)})",
        f"\nThanks, {name()}",
        f"\n\nKind regards,\n{name()} {name()}\nHead of Sales, {name()} Ltd\n+44 20 7946 {pick.randrange(999):04}",
        f"\n{DISCLAIMER}",
    ]
    return pick.choice(openings) + text + pick.choice(endings)


def copies(rows, times, vary=with_order, seed=0):
    """Each of `rows` once, and then each again, so that row `n` copies `rows[n % len(rows)]`."""
    pick = random.Random(seed)
    return [(vary(text, pick), *rest) for _ in range(times) for text, *rest in rows]
