"""A mail server that stores what it gets. A recipient's name selects a fault."""

import asyncio
import logging
import ssl
import sys
import time
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session

MODE, USERNAME, PASSWORD = sys.argv[1:]


class Mailbox:
    greylisted: bool = False

    async def handle_RCPT(self, server: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]) -> str:
        if address.startswith("nobody@"):
            return "550 no such user"
        if address.startswith("greylist@") and not self.greylisted:
            self.greylisted = True
            return "451 try again"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        recipients = ",".join(envelope.rcpt_tos)
        Path(f"{time.time_ns()}.eml").write_bytes(f"X-Envelope-To: {recipients}\r\n".encode() + envelope.content)
        if recipients.startswith("hangup@"):
            server.transport.abort()
        return "250 OK"


def authenticate(server: SMTP, session: Session, envelope: Envelope, mechanism: str, login: LoginPassword) -> AuthResult:
    return AuthResult(success=login == (USERNAME.encode(), PASSWORD.encode()), handled=False)


async def serve() -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain("server.pem")
    mailbox = Mailbox()
    server = await asyncio.get_running_loop().create_server(
        lambda: SMTP(
            mailbox,
            hostname="mail.example",
            tls_context=tls if MODE == "starttls" else None,
            authenticator=authenticate,
            auth_required=True,
            auth_require_tls=MODE == "starttls",
        ),
        "127.0.0.1",
        0,
        ssl=tls if MODE == "implicit" else None,
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


logging.disable()
asyncio.run(serve())
