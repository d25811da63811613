"""Everything that the manual names exists: pages, headings, source files, commands, options and methods."""

import re
import shlex
import subprocess
from importlib.util import find_spec

import pytest
from typer.main import get_command

from clew import Client, Master
from clew.adapters.cli.main import COMMANDS, command_line
from tests.manual.pages import PAGES, ROOT

CLEW = get_command(command_line(*(name for panel in COMMANDS.values() for name in panel)))
SOURCE_PATH = r"(?<![\w/.-])(?:core|adapters|tests|tools|benchmarks|examples|deploy|docs|\.ci)/[\w./-]*[\w/]"


def tracked(*patterns):
    listed = subprocess.run(["git", "ls-files", *patterns], cwd=ROOT, capture_output=True, text=True, check=True)
    return [ROOT / name for name in listed.stdout.splitlines()]


def options_of(command):
    own = {name for option in command.params for name in [*option.opts, *option.secondary_opts]}
    return own.union({"--help"}, *map(options_of, getattr(command, "commands", {}).values()))


def resolve(words):
    """The subcommand that the words name, and the words that are left for it."""
    command = CLEW
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        assert words[0] in command.commands, f"There is no command {words[0]}."
        command, words = command.commands[words[0]], words[1:]
    return command, words


def clew_calls(script):
    """The arguments of each `clew` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = previous = None
        for word in [*lexer, ";"]:
            if set(word) <= set(lexer.punctuation_chars):
                if words:
                    yield words
                words = None
            elif words is not None:
                words.append(word)
            elif (word == "clew" and previous not in ("-o", "-g")) or word.endswith("bin/clew"):
                words = []
            previous = word


@pytest.fixture(params=PAGES.values(), ids=str)
def page(request):
    return request.param


def test_links_lead_to_a_file_and_a_heading(page):
    def resolves(file, anchor):
        return file.exists() and (not anchor or anchor in PAGES[str(file.relative_to(ROOT))].anchors)

    assert [f"{file}#{anchor}" for file, anchor in page.links if not resolves(file, anchor)] == []


def test_names_that_link_to_source_files_are_defined_there(page):
    for name, file in re.findall(r"\[`([\w.]+)(?<!\.py)`\]\(([^)]+\.py)\)", page.prose):
        source = (page.path.parent / file).read_text()
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b|^{part}\b.* = ", source, re.MULTILINE), f"{name} in {file}"


def test_cited_source_files_modules_and_make_targets_exist(page):
    code = "\n".join([*page.inline_code, *(block.code for block in page.blocks), *re.findall("<!--.*-->", page.prose)])
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    made = " ".join(re.findall(r"^make((?: [a-z-]+)+)", code, re.MULTILINE)).split()

    assert [path for path in re.findall(SOURCE_PATH, code) if not (ROOT / path).exists()] == []
    assert [module for module in re.findall(r"python -m ([a-z_.]+)(?!\S)", code) if not find_spec(module)] == []
    assert [target for target in made if target not in targets] == []


def test_examples_that_cannot_be_run_here_parse(page):
    for block in page.blocks:
        assert not (block.marked_not_run and block.language == "python"), "Python examples must run."
        if block.marked_not_run:
            subprocess.run(["bash", "-n"], input=block.script, text=True, check=True)
            for words in clew_calls(block.script):
                command, arguments = resolve(words)
                command.make_context("clew", arguments)


def test_commands_in_the_prose_exist_and_have_those_options(page):
    for code in page.inline_code:
        if code.startswith("clew "):
            command, arguments = resolve(code.partition(" -- ")[0].split()[1:])
            assert {word for word in arguments if re.match(r"--?[a-z]", word)} <= options_of(command), code


def test_options_in_the_prose_exist():
    of_benchmarks = re.findall(r'"(--[\w-]+)"', "".join(path.read_text() for path in tracked("benchmarks/*.py")))
    known = options_of(CLEW) | set(of_benchmarks)
    with_slurms_options = "docs/glossary.md", "docs/running/slurm.md"
    spans = [code for name, page in PAGES.items() if name not in with_slurms_options for code in page.inline_code]

    assert {found[0] for code in spans if (found := re.match(r"--[\w-]+", code))} - known == set()


@pytest.mark.parametrize(("cls", "name"), [(Client, "docs/running/python.md"), (Master, "docs/running/masters.md")])
def test_the_tables_of_methods_are_complete(cls, name):
    methods = {each for each in dir(cls) if not each.startswith("_") and callable(getattr(cls, each))} - {"close"}
    code = " ".join(re.findall(r"`([^`]+)`", PAGES[name].section("Methods")))

    assert methods - set(re.findall(r"\w+", code)) == set()


def test_the_index_leads_to_every_page():
    linked = {file for file, _ in PAGES["docs/README.md"].links}

    assert [name for name, page in PAGES.items() if page.path not in linked] == ["README.md", "docs/README.md"]


def test_pages_that_the_source_cites_exist():
    sources = tracked("*.py", "*.toml", "*.yml", "*.html", "*.service", "Makefile", "Dockerfile")
    cited = {name for path in sources for name in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", path.read_text())}

    assert cited - PAGES.keys() == set()
