from pathlib import Path

import pytest

from genprm.config.recipes import load_recipe
from genprm.judges.teachers import TeacherSetup


@pytest.mark.parametrize(("ask", "format"), [("whole", "thinkprm"), ("steps", "dialogue")])
def test_a_runs_folder_may_have_the_name_of_its_teachers_format(endpoint, ask, format):
    Path(format).mkdir()
    Path(format, ".lock").touch()
    setup = TeacherSetup(load_recipe("smoke", [f"teacher.model={endpoint.spec}", f"teacher.ask={ask}"]))
    with setup.open(teaching=True) as teacher:
        assert teacher.critique("What is 3 plus 7?", ["3 + 7 = 11", "So 11."]).first_error == 0
