import genprm


def test_an_azure_address_gets_its_way_out(cli):
    spec = "openai:m@http://127.0.0.1:9/openai/deployments/m?api-version=2024-10-21"
    assert "/openai/v1" in cli("judge", "bundled:examples", "--judge", spec, code=2).err


def test_a_local_model_says_that_it_ignores_extra_body(tiny, capfd):
    genprm.load_judge(f"hf:{tiny()}", extra_body={"reasoning_effort": "low"}).close()
    assert "set template_args" in " ".join(capfd.readouterr().err.split())
