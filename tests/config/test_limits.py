"""No file or variable makes reading the configuration slow or large."""

import resource
import subprocess

import pytest

from cdc.config.model import read_toml

MANY = 30_000
DOTTED = ".".join("a" * MANY)
HOSTILE = {
    "dotted key": (f"{DOTTED} = 1", "over 32 dotted parts, at line 1"),
    "quoted parts": (" . ".join(['"a"', "'b'"] * MANY) + " = 1", "over 32 dotted parts"),
    "header": (f"\n[{DOTTED}]\n" + "".join(f"k{n}.x = 1\n" for n in range(MANY)), "parts, at line 2"),
    "header of a list": (f"[[{DOTTED}]]", "over 32 dotted parts"),
    "inline table": (f"x = {{ {DOTTED} = 1 }}", "over 32 dotted parts"),
    "after text": ('x = """a\\""""" # "\ny = \'\'\'"\'\'\'\'\n' + f"{DOTTED} = 1", "parts, at line 3"),
    "nested tables": ("x = " + "{ a = " * 200 + "1" + "}" * 200, "too deeply (the limit is 32)"),
    "many deep keys": ("".join(f"k{n}{'.a' * 30} = 1\n" for n in range(14_000)), "over 50000 tables"),
    "many headers": ("".join(f"[k{n}]\n" for n in range(100_000)), "over 50000 tables"),
    "number": ("[log]\nformat = 0x" + "f" * 1_000_000, "number of over 1000 characters"),
    "text with no end": ("x = " + '"""\\' * 200_000, "is not valid TOML"),
}


def refusal(project, *arguments, **environment):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))

    command = [*project.command, *arguments]
    options = {"cwd": project.path, "env": project.environment(environment), "text": True, "timeout": 120}
    result = subprocess.run(command, capture_output=True, preexec_fn=limit_memory, **options)
    assert (result.returncode, "Traceback" in result.stderr) == (78, False), result.stderr[-2000:]
    return result.stderr


@pytest.mark.parametrize("kind", HOSTILE)
def test_a_file_past_a_limit_is_refused(project, kind):
    text, said = HOSTILE[kind]
    project.write("cdc.toml", text)
    assert said in refusal(project, "position")


def test_listener_files_and_variables_have_the_same_limits(project):
    for value in (f'["a", {{ {DOTTED} = 1 }}]', f'["a"]\n{DOTTED} = 1'):
        assert "`listeners` has a key of over 32" in refusal(project, "position", CDC_LISTENERS=value)
    assert "too deeply" in refusal(project, "position", CDC_LISTENERS='["a", ' + "[" * MANY)
    assert "is not a list" in refusal(project, "position", CDC_LISTENERS='["a", b]')
    project.listeners(f"{DOTTED} = 1")
    assert "test.toml has a key of over 32" in refusal(project, "sync")


def test_text_comments_and_fractions_count_toward_no_limit(project):
    noise = "a.[{" * MANY
    lines = [f'a = "\\"{noise}"', f"b = '{noise}'", f'c = """\n"{noise}""""', f"d = '''\n{noise}''''"]
    lines += [f"# {noise}", f"e = [{'1.5,' * 60_000}]", f"{'.'.join('f' * 32)} = 1"]
    assert list(read_toml(project.write("large.toml", "\n".join(lines)))) == list("abcdef")
