import re

import pytest


@pytest.mark.parametrize("command", ["convert", "judge", "score", "cascade"])
def test_every_command_that_reads_a_file_takes_every_option_for_that(cli, command):
    options = {"--column", "--grader", "--splitter", "--skip-bad-rows", "--encoding", "--context", "--max-steps"}
    assert options < set(re.findall(r"--[\w-]+", cli(command, "--help").out))
