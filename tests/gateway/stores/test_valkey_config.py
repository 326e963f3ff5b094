import pytest

from kakehi.gateway.config_file import load_config
from kakehi.pipeline import KakehiError


def load(tmp_path, table):
    (path := tmp_path / "kakehi.toml").write_text(f"[valkey]\n{table}")
    return load_config(path).valkey


@pytest.mark.parametrize(
    "url", ["redis://localhost", "redis://[::1]:7000/2", "rediss://kakehi@valkey.invalid:6380"]
)
def test_a_url_may_name_a_user_a_port_and_a_database(tmp_path, url):
    assert load(tmp_path, f'url = "{url}"').url == url


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('url = "redis://:sesame@localhost"', "password_env"),
        ('url = "redis://localhost?password=sesame"', "password_env"),
        ('password = "sesame"', "password_env"),
        ('url = "localhost:6379"', "must be like"),
        ('url = "redis://valkey.invalid"', "rediss://"),
        ("lease_seconds = 40", "twice"),
        ("wait_seconds = nan", "wait_seconds"),
        ("turns = 0", "turns"),
    ],
)
def test_a_mistake_is_named_and_no_password_is_repeated(tmp_path, table, words):
    with pytest.raises(KakehiError, match=words) as refusal:
        load(tmp_path, table)
    assert "sesame" not in str(refusal.value)
