from types import SimpleNamespace

from genprm.runtime import progress


def lines_shown(monkeypatch, capsys, waits):
    """The log of items that take these many seconds each."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.track("Work", len(waits)) as advance:
        for wait in waits:
            clock.now += wait
            advance()
    progress.seconds_tracked()
    return capsys.readouterr().err.splitlines()


def test_a_model_that_loads_slowly_does_not_set_the_pace(monkeypatch, capsys):
    assert lines_shown(monkeypatch, capsys, [90] + [2] * 99)[:2] == ["Work: 1/100", "Work: 12/100, 0:02:56 left"]


def test_stored_replies_do_not_set_the_pace(monkeypatch, capsys):
    lines = lines_shown(monkeypatch, capsys, [0.001] * 500 + [30] * 10)
    assert next(line for line in lines if "left" in line) == "Work: 505/510, 0:02:30 left"
