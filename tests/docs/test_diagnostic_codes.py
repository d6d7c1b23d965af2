"""The verdict's page lists exactly the diagnostic codes that the source can give."""

import ast
import re
from pathlib import Path

import posteriori as po

ROOT = Path(__file__).parents[2]


def literals(value):
    """The strings that an expression may be."""
    match value:
        case ast.Constant(str(text)):
            return {text}
        case ast.IfExp():
            return literals(value.body) | literals(value.orelse)
    return set()


def assigned(target, value):
    match target, value:
        case ast.Name("code"), _:
            return literals(value)
        case ast.Tuple(targets), ast.Tuple(values) if len(targets) == len(values):
            return set().union(*map(assigned, targets, values, strict=True))
    return set()


def codes_in(source):
    """The strings that are passed as `code=`, or assigned to `code`."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.keyword("code", value):
                found |= literals(value)
            case ast.Assign([target], value):
                found |= assigned(target, value)
    return found


def test_codes_are_found_however_they_are_written():
    source = "f(code='a'); f(code='b' if x else 'c'); code, cause = 'd', 'no'; code = 'e'"
    assert codes_in(source) == set("abcde")


def test_every_code_is_listed_and_no_other():
    files = [*ROOT.glob("core/**/*.py"), *ROOT.glob("plugins/**/*.py")]
    given = {code for file in files for code in codes_in(file.read_text("utf-8"))}
    page = (ROOT / "docs" / "verdict.md").read_text("utf-8")
    section = page.partition("\n## Diagnostics\n")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\| (.+?) \|", section, re.MULTILINE))
    listed = set(re.findall(r"`(\w+)`", first_cells)) - {"code"}

    assert listed == given | {po.Diagnostic("No code.").code}
