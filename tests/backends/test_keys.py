import pytest

import genprm
from genprm.backends.keys import key_for
from genprm.backends.spec import for_another, for_one_of
from genprm.config.settings import Engine, Eval


@pytest.fixture(autouse=True)
def keys(isolated, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OPENAI_ORG_ID", "org-for-openai")
    monkeypatch.setenv("OTHER_KEY", "for-the-other")


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", "for-openai"),
        ("http://api.openai.com/v1", ""),
        ("https://api.openai.com.example.invalid/v1", ""),
        ("https://example.invalid/api.openai.com/v1", ""),
        ("http://127.0.0.1:11434/v1", ""),
    ],
)
def test_openais_key_is_for_openai(url, key):
    assert key_for(url, Engine()) == key


def test_another_host_gets_only_a_key_that_is_named_and_its_401_says_how(endpoint, monkeypatch):
    def headers(spec=endpoint.spec, **settings):
        with pytest.raises(genprm.GenprmError) as stopped, genprm.load_judge(spec, **settings) as judge:
            judge.critique("p", ["a"])
        return str(endpoint.headers), str(stopped.value)

    endpoint.answer = lambda body: (401, {}, {})
    sent, message = headers()
    assert "for-openai" not in sent and "api_key_env=NAME" in message
    assert "Bearer for-the-other" in headers(api_key_env="OTHER_KEY")[0]
    assert "Bearer for-openai" in headers(api_key_env="OPENAI_API_KEY")[0]
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    assert "Bearer for-openai" in headers("openai:teacher")[0]


def test_of_models_that_share_their_settings_one_host_gets_the_named_key():
    names = ["openai:a", "openai:b@http://127.0.0.1:1/v1", "openai:c@https://one.invalid/v1"]
    named = Engine(api_key_env="OTHER_KEY")
    assert [for_one_of(name, names, named).api_key_env for name in names] == [None, None, "OTHER_KEY"]
    with pytest.raises(genprm.GenprmError, match=r"both https://one\.invalid and https://two\.invalid"):
        for_one_of(names[2], [*names, "openai:d@https://two.invalid/v1"], named)


def test_a_baselines_key_does_not_go_to_the_judge_of_a_search():
    settings = Eval(baselines="openai:rival@https://rival.example/v1", api_key_env="RIVAL_KEY")
    assert for_another("openai:mine@http://127.0.0.1:1/v1", settings).api_key_env is None
    with pytest.raises(genprm.GenprmError, match="would go to both"):
        for_another("openai:mine@https://mine.example/v1", settings)
