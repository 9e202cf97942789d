"""Whether states are written in English, by their script, their accents and their commonest words.

It takes signs of another language to call a text foreign, so jargon, ids, numbers, names and JSON keys stay English.
"""

import heapq
import json
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from pydantic import JsonValue

# From this share of foreign rows on, a multilingual base gains more on them than it loses on the rest.
FOREIGN_SHARE = 0.1
SAMPLED, MOST_CHARACTERS = 1000, 1000
# Letters that stand by themselves, and so are no part of an id, an address or a path.
WORD = re.compile(r"(?<![^\s\"'’«“„(¿¡])[^\W\d_]+(?=[\"'’»”“).,;:!?]*(?:\s|$)|['’])")  # noqa: RUF001
ENGLISH_WORDS = """
a about an and any are as at be been but by can could did do does for from get had has have how i if in is it its me my
no not of on or our please should that the their there they this to was we were what when where which who why will
with would you your
"""
# The commonest words of the languages in Latin script that the multilingual base knows, less those that English texts
# have too, and those that an accent gives away.
FOREIGN_WORDS = {
    "Catalan": "amb aquest aquesta els meu meva perque puc vull",
    "Croatian, Slovene": "ako bilo ili kako koji lahko mogu molim nije nisam nisem prosim sam treba zakaj",
    "Czech, Slovak": "ako alebo byl chci jak jako jsem jsou kde kdy nebo nelze pokud sa som",
    "Danish, Norwegian": "af av blev ble er fra har hva hvad hvis hvor hvordan ikke jeg kan og skal til ved vil",
    "Dutch": "aan bij dat deze dit een geen graag heb heeft het hoe ik maar mijn naar niet ook voor waar werd "
    "wordt zijn",
    "Estonian, Finnish": "ei ja jos kanssa kas kui kuidas miksi minu minun miten mutta ole olen oli palun tai voi",
    "French": "au aux avec ce cette dans des du elle est et je la le les ma mes mon ne nous pas peut qu que qui sont "
    "suis sur un une votre vous",
    "German": "aber auch auf aus bei bitte das dem den der ein eine einen einer es gibt habe heute ich im ist kann "
    "mein meine meinen mich mir mit nach nicht noch oder sich sie sind um und vom von wann warum werden wie wir "
    "wird wo wurde zu zum zur",
    "Hungarian": "az egy ez hogy hogyan nem nincs vagy",
    "Indonesian, Malay": "ada akan anda apa atau bagaimana belum bisa dalam dapat dari dengan ini itu ke saya sudah "
    "tidak tolong untuk yang",
    "Italian": "alla anche che ci degli dei del della di essere gli il mia mio nel nella non posso questa questo sono "
    "una vorrei",
    "Latvian, Lithuanian": "bija buvo ir kaip lai mano nav vai yra",
    "Polish": "ale czy dla dlaczego jest mam mnie moja moje na nie od po przez za ze",
    "Portuguese": "ao da das dos em eu foi mais meu minha nao ou quero sem seu sua um uma",
    "Romanian": "cu cum din este mea nu pe pentru poate sau vreau",
    "Spanish": "al como con cuando de donde el en esta gracias hola las los mi necesito para pero por puede puedo "
    "quiero se su tengo",
    "Swedish": "att av det ett hur inte jag och vad",
    "Turkish": "ama bana benim bir bu daha hangi ile kadar mu neden nedir olarak ve veya yok",
}
_ENGLISH = frozenset(ENGLISH_WORDS.split())
_FOREIGN = frozenset(word for words in FOREIGN_WORDS.values() for word in words.split())


def texts_of(state: JsonValue) -> Iterator[str]:
    """The texts in a state, without its keys. A cell may hold JSON."""
    if isinstance(state, str):
        if state.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from list(texts_of(json.loads(state)))
                return
        yield state
    elif isinstance(state, dict | list):
        for value in state.values() if isinstance(state, dict) else state:
            yield from texts_of(value)


def is_foreign(state: JsonValue) -> bool:
    """Whether more in it speaks for another language than for English."""
    return sum(_signs(unicodedata.normalize("NFC", text[:MOST_CHARACTERS])) for text in texts_of(state)) > 0


def foreign_share(states: Iterable[JsonValue]) -> float:
    """Of a sample from all over the states, since an export may be sorted by country."""
    chance = random.Random(0)
    sample = heapq.nsmallest(SAMPLED, states, key=lambda _: chance.random())
    return sum(map(is_foreign, sample)) / max(1, len(sample))


def _signs(text: str) -> int:
    """The words that show another language, less those that show English."""
    words = WORD.findall(text)
    english = sum(word.lower() in _ENGLISH for word in words)
    # Some scripts put no spaces between words, so their letters are counted. One alone may be a symbol.
    other_script = sum(letter.isalpha() and not letter.isascii() and not _is_latin(letter) for letter in text)
    return _foreign_words(words, shouted=text.isupper()) + (other_script + 2) // 4 - english


def _foreign_words(words: Sequence[str], *, shouted: bool) -> int:
    """A capital marks a name, as in Los Angeles or José, which says nothing of the language around it."""
    plain = [word.lower() for word in words if shouted or word.islower()]
    if not plain or len(words) < 2:
        return 0
    accented = {word for word in plain if not word.isascii() and _is_latin(word[0])}
    common = _FOREIGN.intersection([words[0].lower(), *plain] if len(words) > 2 else [])
    return max(0, len(accented | common) - shouted)  # in capitals, any word may be a name


def _is_latin(letter: str) -> bool:
    return "LATIN" in unicodedata.name(letter, "")
