import socket

import pytest

from genprm.errors import GenprmError
from genprm.runtime import loop
from genprm.tools import sandbox as module


@pytest.fixture(scope="module", params=["bubblewrap", "sandlock"])
def run(request):
    box = module.Sandbox(request.param, seconds=4)
    if not box.works():
        pytest.skip(f"{request.param} does not work on this host")
    return lambda code, earlier=(): loop.wait(box.check(code, earlier))


@pytest.mark.parametrize("kind", ["bubblewrap", "sandlock"])
def test_variables_last_for_one_critique_only(kind):
    box = module.Sandbox(kind, seconds=60)  # sympy takes seconds to import where it has no bytecode
    if not box.works():
        pytest.skip(f"{kind} does not work on this host")
    first = loop.wait(box.check("import sympy\nroot = sympy.sqrt(8)\nprint('first')", ()))
    assert loop.wait(box.check("print(root)", [first])).output == "2*sqrt(2)"
    assert "NameError" in loop.wait(box.check("print(root)", ())).output


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("while True: pass", "stopped after 4 seconds"),
        ("for n in range(10**6): print(n)", "stopped after printing"),
        ("input()", "EOFError"),
        ("import sys; sys.exit(3)", "SystemExit"),
        ("x = bytearray(2 << 30)", "MemoryError"),
        ("import os; os.fork()", "not allowed"),
        ("def (", "SyntaxError"),
    ],
)
def test_unruly_code_gives_a_short_error(run, code, text):
    output = run(code).output
    assert text in output
    assert len(output) < 300


def test_it_sees_no_file_and_no_variable_of_ours(run, tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY_VARIABLE", "dummy-value")
    (tmp_path / "dummy.txt").write_text("dummy-value")
    assert run("import os; print(os.environ.get('DUMMY_VARIABLE'))").output == "None"
    assert run(f"print(open({str(tmp_path / 'dummy.txt')!r}).read())").output.startswith("Error")
    assert run(f"open({str(tmp_path / 'new.txt')!r}, 'w')").output.startswith("Error")
    assert not (tmp_path / "new.txt").exists()


@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_it_cannot_reach_a_socket_that_this_test_opens(run, family, tmp_path):
    with socket.socket(getattr(socket, family)) as listener:
        listener.bind(("127.0.0.1", 0) if family == "AF_INET" else str(tmp_path / "s"))
        listener.listen()
        code = f"import socket; socket.socket(socket.{family}).connect({listener.getsockname()!r}); print('in')"
        assert run(code).output.startswith("Error")


def test_with_no_sandbox_it_refuses_and_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(module.Sandbox, "works", lambda self: False)
    with pytest.raises(GenprmError, match="apt install bubblewrap"):
        module.find_sandbox.__wrapped__()
