"""`earwitness serve`"""

import typer

from earwitness.cli.options import ConfigOption


def serve(config: ConfigOption = None) -> None:
    """Run the daemon. It hears the config's sources, and publishes events over ZeroMQ."""
    import logging

    from earwitness.config import load_config
    from earwitness.errors import EarwitnessError
    from earwitness.service import daemon
    from earwitness.service.health.logs import start_logging
    from earwitness.verifier import Verifier

    settings = load_config(config)
    start_logging(settings)
    try:
        with Verifier(settings) as verifier:
            daemon.run(verifier)
    except Exception as error:
        if settings.log_format == "text":
            raise
        logging.getLogger(__name__).critical("%s", error, exc_info=not isinstance(error, EarwitnessError))
        raise typer.Exit(2) from None
