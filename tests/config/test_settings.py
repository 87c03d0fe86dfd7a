import os
from pathlib import Path

import pytest

from cdc.errors import ConfigError
from cdc.load import load_settings
from cdc.transport.rabbitmq.settings import RabbitMQSettings

MYSQL = '[mysql]\nurl = "mysql://cdc:hunter2@db:3307"\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("CDC_") or name.endswith("_DIRECTORY"):
            monkeypatch.delenv(name)

    def load(text, encoding="utf-8", **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        (tmp_path / "cdc.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "cdc.toml")

    return load


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("p@ss", "p@ss"),
        ("p#s/s?x", "p#s/s?x"),
        ("a:b@c@", "a:b@c@"),
        ("p%40ss", "p@ss"),
        ("50%", "50%"),
        ("密码", "密码"),
    ],
)
def test_a_password_needs_no_escaping(load, typed, meant):
    settings = load(f'[mysql]\nurl = "mysql://cdc:{typed}@db"\n[rabbitmq]\nurl = "amqp://u:{typed}@mq/%2F"')
    mysql, (broker,) = settings.mysql.address, settings.section(RabbitMQSettings).addresses
    assert (mysql.user, mysql.password, str(mysql)) == ("cdc", meant, "db:3306")
    assert (broker.password, str(broker), broker.path) == (meant, "mq:5672", "/")
    assert meant not in repr(settings)


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(MYSQL.replace("\n", "\r\n"), "utf-8-sig") == load(MYSQL)


def test_relative_paths_start_at_the_file(load, tmp_path):
    settings = load('listeners = "here"\nstate_dir = "/var/lib/cdc"')
    assert (settings.listeners, settings.state_dir) == ((tmp_path / "here",), Path("/var/lib/cdc"))


def test_the_environment_beats_credentials_which_beat_the_file(load, tmp_path):
    (folder := tmp_path / "credentials").mkdir()
    (folder / "CDC_MYSQL__PASSWORD").write_text("p%40 #/\n")
    (folder / "secrets_CDC_HTTP__TOKEN").write_text("from a folder")
    (folder / "CDC_NAME").write_text("loses")
    settings = load(MYSQL, CREDENTIALS_DIRECTORY=folder, CDC_NAME="wins", CDC_LISTENERS='["/a", "/b"]')
    assert (settings.name, settings.mysql.address.password) == ("wins", "p%40 #/")
    assert settings.http.token.get_secret_value() == "from a folder"
    assert settings.listeners == (Path("/a"), Path("/b"))


def test_foreign_and_empty_variables_set_nothing(load):
    assert load(MYSQL) == load(MYSQL, CDC_PORT="tcp://10.0.0.1:80", CDC_STATE_DIR="")


def test_the_state_directory_of_systemd_is_only_a_default(load, tmp_path):
    assert load("", STATE_DIRECTORY="/var/lib/cdc").state_dir == Path("/var/lib/cdc")
    assert load('state_dir = "state"').state_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("written", "seconds"), [('"1h30m"', 5400), ('"250ms"', 0.25), ("90", 90), ('"1.5"', 1.5)]
)
def test_durations(load, written, seconds):
    assert load(f"[verify]\nevery = {written}").verify.every == seconds


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('stat_dir = "x"', "unknown key `stat_dir`. Did you mean `state_dir`?"),
        ('[mysq]\nurl = "mysql://cdc:hunter2@db"', "Did you mean `mysql`?"),
        (MYSQL + 'pasword = "hunter2"', "`mysql` has the unknown key `pasword`. Did you mean `password`?"),
        (MYSQL + 'tls = "requird"', "`mysql.tls` is 'requird'. Did you mean `required`?"),
        (MYSQL + 'state_dir = "x"', "Move `state_dir` to the top"),
        (MYSQL + "password = 123", '`mysql.password` is a number; it needs text in "quotes".'),
        (MYSQL + "server_id = 0", "`mysql.server_id` should be greater than 0."),
        ('[listener.a]\ntable = "a.b"', "go in files of their own"),
        ('mysql = "mysql://cdc:hunter2@db"', "`mysql` is text; it needs a table"),
        ("[mysql]", "`mysql.url` is missing."),
        ('[mysql]\nurl = "jdbc:mysql://cdc:hunter2@db"', "starts with mysql://"),
        ('[mysql]\nurl = "mysql://cdc:hunter2"', "no readable host and port"),
        ('[mysql]\nurl = "mysql://cdc:hunter2@db..x"', "no readable host and port"),
        ('[mysql]\nurl = "mysql://cdc:hunter2@d b"', "no readable host and port"),
        ('[mysql]\nurl = "mysql://db?password=hunter2"', "give them as keys"),
        ("[mysql]\nurl = mysql://cdc:hunter2@db", "is not valid TOML: Invalid value (at line 2"),
        ("[mysql]\nurl = “mysql://cdc:hunter2@db”", 'straight "quotes"'),
        ('name =\u00a0"shop"', "is NO-BREAK SPACE"),
        ("[http]\nlisten = 9180", "it needs host:port"),
        ('name = "my shop"', "it needs up to 48 ASCII letters"),
        ('state_dir = ""', "it needs a path"),
        ('state_dir = "C:\\temp"', "it needs a path"),
        ('[verify]\nevery = "1,5h"', "it needs a duration"),
        ("[verify]\nevery = true", "it needs a duration"),
        pytest.param("a = " + "[" * 5000, "too deeply", id="deep"),
        pytest.param("a = " + "1" * 5000, "number of over 1000 characters", id="long number"),
        pytest.param("#" * (2 << 20), "over the limit", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_without_the_password(load, text, said):
    with pytest.raises(ConfigError) as caught:
        load(text)
    message = f"{caught.value.message} {caught.value.hint}"
    assert said in message
    assert "cdc.toml" in message
    assert "hunter2" not in message


def test_all_mistakes_are_named_at_once_and_each_once(load):
    with pytest.raises(ConfigError) as caught:
        load('name = ""\n[rabbitmq]\nurl = "http://mq"\n[log]\nlevel = "loud"')
    assert [line.split("`")[1] for line in caught.value.message.splitlines()] == [
        "name",
        "rabbitmq.url",
        "log.level",
    ]


def test_mistakes_outside_the_file_are_named(load):
    with pytest.raises(ConfigError, match="not UTF-8"):
        load(MYSQL, "utf-16")
    with pytest.raises(ConfigError, match="CDC_MYSQL_URL sets nothing"):
        load(MYSQL, CDC_MYSQL_URL="mysql://db")
    with pytest.raises(ConfigError, match="credential /absent cannot be read"):
        load(MYSQL, CREDENTIALS_DIRECTORY="/absent")


def test_without_a_file_the_environment_must_speak(load, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=r"There is no cdc\.toml in"):
        load_settings()
    monkeypatch.setenv("CDC_MYSQL__URL", "mysql://db")
    assert str(load_settings().mysql.address) == "db:3306"
