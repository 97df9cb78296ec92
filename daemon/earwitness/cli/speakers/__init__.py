"""`earwitness speakers`"""

import typer

from earwitness.cli.speakers import consent, upkeep, viewing

app = typer.Typer(help="Look after enrolled speakers and their data.", no_args_is_help=True)
app.command("list")(viewing.list_speakers)
app.command("show")(viewing.show)
app.command("audit")(viewing.audit)
app.command("set")(consent.set_terms)
app.command("remove")(consent.remove)
app.command("opt-out")(consent.opt_out)
app.command("opt-in")(consent.opt_in)
app.command("drop-audio")(consent.drop_audio)
app.command("rebuild")(upkeep.rebuild)
app.command("encrypt")(upkeep.encrypt)
app.command("export")(upkeep.export)
app.command("import")(upkeep.import_)
