"""What the manual names must exist: pages, headings, files, imports, commands, options and config keys."""

import ast
import re
from pathlib import Path

import pytest
import typer

from earwitness.cli.main import app
from earwitness.config import Config, load_config

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)


def prose(page):
    return FENCED.sub("", page.read_text())


def blocks(page, language):
    return [code for marked, code in FENCED.findall(page.read_text()) if marked == language]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page):
    """The words after `earwitness`, wherever it is shown as a command."""
    lines = re.findall(r"^    +(\S.*)", prose(page), re.MULTILINE) + re.findall(r"`(earwitness [^`]+)`", prose(page))
    lines += "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = (re.search(r"(?:^|\| |bin/)earwitness ([^#|]+)", line) for line in lines)
    return [match[1].split() for match in found if match]


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_named_files_exist(page):
    folders = "benchmarks|daemon|fuzz|plugins|scripts|systemd|tests"
    for path in re.findall(rf"[ `]((?:{folders})/[\w./-]*\w)", page.read_text()):
        assert (ROOT / path).exists()


@each_page
def test_python_imports_work(page):
    for code in blocks(page, "python"):
        imports = [node for node in ast.parse(code).body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(ast.Module(imports, []), page.name, "exec"), {})


@each_page
def test_commands_and_their_options_exist(page):
    root = typer.main.get_command(app)
    for words in command_lines(page):
        command = root
        while words and not words[0].startswith("-") and hasattr(command, "commands"):
            name = words.pop(0)
            command = command.commands[name] if name != "COMMAND" else command
        known = {"--help"}.union(*(parameter.opts for parameter in command.params))
        assert {word for word in words if word.startswith("-")} <= known


@each_page
def test_configs_load(page, tmp_path):
    for text in blocks(page, "yaml"):
        (tmp_path / "earwitness.yaml").write_text(text)
        assert load_config(tmp_path / "earwitness.yaml").model_fields_set


def test_every_config_key_is_documented():
    first_cells = re.findall(r"^\| (`.*?) \|", prose(ROOT / "docs/config.md"), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(Config.model_fields)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
