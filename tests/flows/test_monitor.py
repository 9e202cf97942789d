import json

from deciderflow.data.record_files import open_split
from deciderflow.feedback.store import read_audits
from deciderflow.flows.monitor import audit, monitor
from support.sheets import fill


def test_the_monitor_fails_on_drift_and_keeps_one_audit_out(prefect_server, encoded):
    def run(flow, **arguments):
        return flow(str(encoded.root), **arguments, return_state=True)

    def log(states):
        with (encoded.root / "traffic.jsonl").open("a") as stream:
            stream.writelines(json.dumps({"state": state, "version": "v2"}) + "\n" for state in states)

    assert run(monitor).name == "NoTraffic"
    log(record.state for record in open_split(encoded, "test"))
    assert run(monitor, rows=30).is_completed()
    log(f"{n} quarterly zebra xylophone" for n in range(100))
    drifted = run(monitor, newest=150)
    assert (drifted.is_failed(), drifted.name, "zebra" in drifted.message) == (True, "Drifted", False)
    ((sheet,), (drawn,)) = encoded.root.glob("audits/to-label-*.xlsx"), read_audits(encoded)
    assert len(drawn.drawn) == 30
    assert run(audit, sheet=str(fill(sheet, lambda _: "(none)"))).name == "Withdrawn"
