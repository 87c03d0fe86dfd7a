"""Reading listener files and plugins. No server is needed."""

import subprocess
import sys

import pytest

from cdc.errors import ConfigError
from cdc.load import load_pipeline, load_settings

HEAD = "from cdc import consumer, listener\n"
DECORATOR = '@listener(table="a.b", queue="q")\n'
PLUGIN = f"{HEAD}{DECORATOR}def mine(change):\n    return 1\n"


@pytest.fixture
def load(project):
    return lambda: load_pipeline(load_settings(project.path / "cdc.toml"))


def refusal(load):
    with pytest.raises(ConfigError) as raised:
        load()
    return f"{raised.value.message} {raised.value.hint}"


def test_loading_again_runs_edited_files_and_leaves_the_old_listeners_working(project, load):
    project.listeners("VALUE = 1", "values.py")
    project.listeners("from .values import VALUE\n" + PLUGIN.replace("return 1", "return VALUE, 1"), "a.py")
    (old,) = load().listeners
    project.listeners("VALUE = 2", "values.py")
    project.listeners("from .values import VALUE\n" + PLUGIN.replace("return 1", "return VALUE, 2"), "a.py")
    (new,) = load().listeners
    project.listeners("\nVALUE = 1 / 0", "values.py")
    assert refusal(load).count("values.py:2: ZeroDivisionError") == 1
    assert (old.function(None), new.function(None)) == ((1, 1), (2, 2))


def test_every_decorated_function_is_found_once(project, load):
    project.listeners(PLUGIN, "z.py")
    project.listeners(
        HEAD + "from .z import mine\n"
        "def make(name):\n    listener(name=name, table='a.b', queue='q')(lambda change: name)\n"
        "for name in 'xy':\n    make(name)\n",
        "a-b.c.py",
    )
    (project.path / "listeners/saved.PY").write_bytes(
        b"\xef\xbb\xbf" + PLUGIN.replace("mine", "bom").replace("\n", "\r\n").encode()
    )
    assert sorted(listener.name for listener in load().listeners) == ["bom", "mine", "x", "y"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("def broken(:", "mine.py:2: SyntaxError"),
        ("import nowhere", "mine.py:2: ModuleNotFoundError: No module named 'nowhere'. Install it"),
        ("import mine", "Write `from . import mine`"),
        ("raise SystemExit(3)", "mine.py:2: SystemExit: 3"),
        ("@listener\ndef f(change): ...", "The decorator takes keys"),
        (f"{DECORATOR}async def f(change): ...", "mine.py:2: a listener cannot be `async`"),
        (f"{DECORATOR}def f(old, new): ...", "mine.py:2: a listener takes one argument"),
        (
            '@listener(table="a.b", qeue="q")\ndef f(c): ...',
            "mine.py:2: `listener.f` has the unknown key `qeue`",
        ),
        ('@listener(table="a.b", queue="q", body="x")\ndef f(c): ...', "takes the place of `body`"),
        (f"{DECORATOR}def f(c): ...\n{DECORATOR}def f(c): ...", "mine.py:4: listener `f` has the same name"),
        ('@consumer(queues="q", on="insert")\ndef f(keys): ...', "has `on`, which goes with `table`"),
        ("@consumer()\ndef f(keys): ...", "needs either `queues` or `table`"),
        ('@consumer(queues="q")\ndef f(keys): yield', "calling it would do nothing"),
    ],
)
def test_a_broken_plugin_is_named_with_its_line(project, load, source, expected):
    project.listeners(HEAD + source, "mine.py")
    assert expected in refusal(load)


def test_a_plugin_in_another_encoding_is_told_so(project, load):
    (project.path / "listeners/gbk.py").write_bytes("name = '商品'".encode("gbk"))
    assert "Save it as UTF-8" in refusal(load)


def test_one_pass_names_every_problem_and_a_clash_both_files(project, load):
    project.listeners(PLUGIN, "mine.py")
    project.listeners('[listener.mine]\ntable = "a.b"\nqueue = "q"\nbody = "x"\n[listener.empty]', "first")
    project.listeners("not toml", "second")
    empty, not_toml, clash = refusal(load).splitlines()
    assert "listener.empty.table" in empty
    assert "second.toml is not valid TOML" in not_toml
    assert "mine.py:2" in clash and "first.toml" in clash


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('queue = "q"\nbody = ""', "is empty"),
        ('queue = "q"\nbody = "x"\ncolumns = "a"', "goes with `format`"),
        ('queue = "q"\nformat = "json"\ncolumns = []', "is empty"),
        ('queue = "q"\nformat = "json"\nexclude_columns = "b.password"', "database.table.column"),
        ('queue = "q"\nformat = "json"\nexclude_columns = "a.c.password"', "not among its tables"),
        ('queue = "q"\nformat = "json"\ntombstones = true', 'goes with format = "debezium"'),
        ('queue = "q"\nformat = "canal"\ntime_zone = "Shanghai"', "needs a time zone"),
        ('queue = "q"\nformat = "canal"\nddl = true\ncolumns = "a"', "could show a column"),
        ('queue = "q"\nformat = "json"\nunroutable = "drop"', "goes with `exchange`"),
        ('exchange = "e"\nqueues = "q"\nformat = "json"\nunroutable = "drop"', "could only lose some"),
        ('exchange = "e.{table}"\nqueues = "q"\nformat = "json"', "whose name varies"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(project, load, keys, expected):
    project.listeners(f'[listener.mine]\ntable = "a.b"\n{keys}')
    assert expected in refusal(load)


@pytest.mark.parametrize("password", ["", 'password = ""'])
def test_a_canal_port_beyond_loopback_needs_a_password(project, load, password):
    project.listeners(f'[canal.example]\ntable = "a.b"\nlisten = "0.0.0.0:11111"\n{password}')
    assert "password`" in refusal(load)


def test_importing_the_package_loads_nothing_heavy():
    check = "import sys, cdc; assert 'pydantic' not in sys.modules; from cdc import *; print(listener, Retry)"
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)
