import sys
from importlib import metadata
from pathlib import Path

from genprm.answers.imports import imported_code


def test_all_that_a_grader_imports_counts_and_nothing_is_run():
    files = {
        "rules/__init__.py": "from .units import metres",
        "rules/units.py": "import json, numpy.linalg\nimport helper\nraise SystemExit",
        "rules/unused.py": "",
        "helper.py": "import rules\ndef later():\n    import absent\n    from deep import broken",
        "deep/broken.py": "def (",
        "mine.py": "from rules import metres",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    found = imported_code("mine:grade")
    assert found.keys() == {"mine", "rules", "rules.units", "helper", "deep.broken", "numpy"}
    assert found["numpy"] == metadata.version("numpy") and "mine" not in sys.modules
    assert imported_code("math") == {}
