"""Control requests from NATS, as JSON on `<subject>.<op>`. The op is in the subject so that permissions can name it."""

import json
from functools import partial
from typing import TYPE_CHECKING

from nats.aio.client import Client
from nats.aio.msg import Msg

if TYPE_CHECKING:
    from earwitness.service.remote import RemoteControl

_MOST_WAITING, _MOST_WAITING_BYTES = 1000, 4 << 20  # For each op.
_INBOX = "_INBOX"


async def take_requests(client: Client, subject: str, control: "RemoteControl | None") -> None:
    """For as long as the connection lasts. Without a `control`, only check the server."""
    if not client._server_info.get("auth_required"):  # Such a server takes any password, and none.
        raise ConnectionError("this server lets anybody in, so control_subject would give anybody control")
    if control is None:
        return
    for op, is_for_one in control.ops.items():
        await client.subscribe(
            f"{subject}.{op}",
            queue="earwitness" if is_for_one else "",
            cb=partial(_answer, client, control, op),
            pending_msgs_limit=_MOST_WAITING,
            pending_bytes_limit=_MOST_WAITING_BYTES,
        )


async def _answer(client: Client, control: "RemoteControl", op: str, message: Msg) -> None:
    if not message.reply.startswith(_INBOX):  # Or a requester could have us publish where it may not.
        return
    try:
        keys = json.loads(message.data or b"{}")
    except (ValueError, RecursionError):
        keys = None
    if (reply := await control.answer(op, keys)) is None:
        return
    if len(body := json.dumps(reply).encode()) > client.max_payload:
        body = json.dumps({"ok": False, "error": "the result is over this NATS server's max_payload"}).encode()
    await client.publish(message.reply, body)
