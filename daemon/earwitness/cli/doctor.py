"""`earwitness doctor`"""

from dataclasses import asdict

import typer

from earwitness.cli.options import ConfigOption, JsonOption
from earwitness.cli.terminal import console, print_json

_STYLES = {"ok": "green", "note": "yellow", "broken": "bold red"}


def doctor(config: ConfigOption = None, json: JsonOption = False) -> None:
    """Check the installation, and say how to mend it. Exits 2 if anything is broken."""
    from rich.text import Text

    from earwitness.service.health.checkup import examine

    findings, out = [], console()
    for finding in examine(config):
        findings.append(finding)
        if not json:
            status = (f"{finding.status:<8}", _STYLES[finding.status])
            out.print(Text.assemble(status, f"{finding.check}: {finding.detail}"), soft_wrap=True)
            if finding.remedy:
                out.print(f"{'':<8}-> {finding.remedy}", soft_wrap=True)
    is_sound = all(finding.status != "broken" for finding in findings)
    if json:
        print_json({"ok": is_sound, "checks": [asdict(finding) for finding in findings]})
    raise typer.Exit(0 if is_sound else 2)
