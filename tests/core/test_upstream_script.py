import pytest

from deciderflow.core.upstream import script
from support.upstream import SCRIPT

CALL = "\npython -m decider.train --lr $LR"


def test_reads_the_header_the_modes_and_their_flags():
    modes = script.modes(SCRIPT)
    assert script.header(SCRIPT).splitlines()[::2] == [
        "Trains the model. Don't edit while it runs.",
        "  train.sh delta   from a checkpoint",
    ]
    assert modes["full"] == {
        "model": "Qwen/Qwen3.5-2B-Base",
        "data": "data/mixture_full.pkl",
        "out": "runs/full",
        "epochs": "1",
        "lr": "1e-5",
        "warmup": "150",
        "max_tokens": "16384",
        "accum": "2",
        "max_options": "255",
        "max_ctx": "16384",
        "none_prob": "0.1",
        "schema_first_prob": "0.5",
        "eval_every": "100000",
        "eval_limit": "150",
    }
    assert modes["delta"] == modes["full"] | {"lr": "8e-6", "out": "runs/delta", "data": "data/mixture_delta.pkl"}


@pytest.mark.parametrize(
    "rates",
    [
        'LR=1\n[[ $MODE == "delta" ]] && LR=2',
        "LR=1; test ${MODE} != delta || export LR=2",
        'if [ "$MODE" = delta ]; then LR=2; else LR=1; fi',
        "if [ $MODE = full ]\nthen\n  LR=1\nelif [ $MODE = delta ]\nthen\n  LR=${LR:-2}\nelse\n  LR=3\nfi",
        'LR=1 # it\'s && LR=5\necho "# $#"; [ $MODE = delta ] &&\n  LR=2',
    ],
)
def test_other_ways_to_choose_the_rate(rates):
    assert script.modes('OUT=x MODE="${1:-full}"\n' + rates + CALL) == {"full": {"lr": "1"}, "delta": {"lr": "2"}}


def test_switches_and_joined_values():
    flags = script.modes("MODE=${1:-full}\npython -m decider.train --a --b=-1 --c > log")["full"]
    assert flags == {"a": True, "b": "-1", "c": True}


def test_a_value_that_doubles_itself_stays_small():
    flags = script.modes("MODE=${1:-full}; LR=x\n" + "LR=$LR$LR\n" * 200 + CALL)["full"]
    assert len(flags["lr"]) == script.LONGEST_VALUE
