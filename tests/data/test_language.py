import csv
import json
import re

import pytest

from deciderflow.data.language import FOREIGN_SHARE, foreign_share, is_foreign
from support import SAMPLE


@pytest.mark.parametrize(
    "state",
    [
        "Wo bleibt mein Paket?",
        "Das Paket ist nicht angekommen",
        "WO IST MEIN PAKET",
        "Kargom hâlâ gelmedi",
        "¿Dónde está mi pedido?",
        "Je n'ai pas reçu mon colis",
        "Waar blijft mijn pakket?",
        "Paket saya belum sampai",
        "Где мой заказ?",
        "退款",
        "ยังไม่ได้รับของ",
        "أين طلبي؟",
        {"id": 7, "status": "open", "plan": "Premium Plus", "text": "Ich habe nichts bekommen"},
        json.dumps({"the text of the message": ["请把钱退给我"]}),
    ],
)
def test_other_languages(state):
    assert is_foreign(state)


@pytest.mark.parametrize(
    "state",
    [
        "card declined",
        "The café in Málaga charged me twice",
        "Please pass this on to 王小明",
        "Ependymoma: immunohistochemical findings, 5 µg",
        "STARBUCKS 0412 LOS ANGELES CA",
        "sshd[812] conn reset /var/el/la/de https://example.de/das",
        "thanks 👍👍👍👍",
        {"name": "José Müller", "city": "Las Vegas", "country": "DE", "id": "de-4f0a-da7e", "amount": 3.5},
        {"das ist der Betreff": "refund", "主题": 4},
        '{"de": 1, "la": "x9", "el": null}',
        "[" * 5000,
        {"user": "mkhan", "event": "oom", "currency": "EUR"},
        "4711",
        None,
    ],
)
def test_names_ids_jargon_and_keys_stay_english(state):
    assert not is_foreign(state)


def test_the_sample_is_drawn_from_the_whole_file():
    assert foreign_share(["my parcel is late"] * 8000 + ["wo ist mein Paket"] * 2000) == pytest.approx(0.2, abs=0.04)


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def test_the_public_sets_are_far_from_the_line(public_data):
    english = [
        rows_of(SAMPLE),
        rows_of(public_data / "banking77/train.csv"),
        rows_of(public_data / "clothing_reviews/val.csv"),
        rows_of(public_data / "medical_abstracts/medical_tc_test.csv")[:300],
        (public_data / "poem_sentiment/train.tsv").read_text(encoding="utf-8").splitlines(),
    ]
    others = [
        re.findall("# text = (.*)", (public_data / f"xsid/{name}.valid.conll").read_text(encoding="utf-8"))
        for name in ("de", "tr", "zh")
    ]
    assert max(map(foreign_share, english)) < FOREIGN_SHARE / 10
    assert min(map(foreign_share, [*others, rows_of(public_data / "arbanking77/MSA_PAL_val.csv")])) > 5 * FOREIGN_SHARE
