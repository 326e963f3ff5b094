import re
from importlib.resources import files

import pytest

from kakehi.gateway.config_file import load_config
from kakehi.pipeline import KakehiError


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "kakehi.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return load


def test_the_template_loads_with_and_without_its_comments(load, tmp_path):
    text = files("kakehi.gateway").joinpath("template.toml").read_text()
    assert load(text).data_dir == tmp_path / "state"
    config = load(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text))
    assert config.routes[0].chat == "-1001234567890"
    assert config.profiles["default"].options.reasoning == "medium"
    assert config.billing.budgets[0].tokens == 500_000


def test_an_empty_file_listens_nowhere(load):
    config = load("")
    assert (config.web, config.metrics, config.relay.listen, config.platforms) == (
        None,
        None,
        None,
        {},
    )


@pytest.mark.parametrize("allow", ["[12345]", '["12345"]', "12345", '" 12345"'])
def test_ids_may_be_numbers_or_strings_in_a_file_saved_on_windows(load, allow):
    config = load(f'\ufeff[platforms.telegram]\r\nallow = {allow}\r\ntransport = "edit"\r\n')
    rules = config.platforms["telegram"].rules
    assert (rules.allow, rules.delivery.transport) == (("12345",), "edit")


def test_two_accounts_on_one_platform(load):
    config = load('[platforms.second]\nkind = "telegram"\ntoken_env = "OTHER"')
    assert config.platforms["second"].settings.token_env == "OTHER"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[profile.default]", "profile: there is no such key. Did you mean profiles?"),
        (
            "[profiles.default]\nmodle = 'm'",
            "profiles.default.modle: there is no such key. Did you mean model?",
        ),
        (
            "[profiles.default]\nmax_tokens = '9'",
            "profiles.default.max_tokens: must be a whole number",
        ),
        (
            "[profiles.default]\ntemperature = 9",
            "profiles.default: temperature must be from 0 to 2",
        ),
        (
            "[profiles.default]\nreasoning = 'hgih'",
            "reasoning: has no such choice. Did you mean high?",
        ),
        ("[profiles]\nmodel = 'm'", "profiles.model: must be a table"),
        ("[profiles.a]\n[profiles.b]", "one of several must be named default"),
        (
            "[platforms.telegarm]",
            "platforms.telegarm: there is no such platform. Did you mean telegram?",
        ),
        ("[platforms.telegram]\nalow = [1]", "Did you mean allow?"),
        ("[platforms.telegram]\nallow = [1, 2.5]", "platforms.telegram.allow[2]: must be an id"),
        ("[platforms.telegram]\nallow = '1, 2'", "platforms.telegram.allow[1]: must be one id"),
        (
            "[platforms.telegram]\ntoken = '1:x'",
            "Secrets come from the environment: use token_env.",
        ),
        ("[platforms.telegram]\npairing = 'no'", "pairing: must be true or false"),
        ("[[routes]]\nchat = 1", "routes[1].profile: is missing"),
        (
            "[[routes]]\nprofile = 'defualt'",
            "routes[1].profile: there is no 'defualt'. Did you mean default?",
        ),
        ("[[billing.budgets]]\nper = 'user'", "billing.budgets[1]: A budget needs"),
        ('data_dir = "C:\\Users"', "single quotes"),
        ("\ndata_dir =\xa0'state'", "line 2, column 11). Retype the no-break space"),
        ("data_dir = “state”", "Retype the left double quotation mark"),
        ("x = 1".encode("utf-16"), "Save it as UTF-8"),
        ("x = " + "[" * 10_000, "not valid TOML"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_mistake_names_the_file_and_the_key(load, text, words):
    with pytest.raises(KakehiError) as caught:
        load(text)
    assert "kakehi.toml" in caught.value.message
    assert words in caught.value.message
