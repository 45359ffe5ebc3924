"""Checking a mail, writing it out for SMTP with its envelope, and showing it to a person."""

import copy
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from email import encoders, errors, message_from_bytes, policy
from email.headerregistry import AddressHeader
from email.message import EmailMessage, Message
from email.parser import BytesHeaderParser
from email.utils import formatdate

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, size_text

_RECIPIENTS = ("To", "Cc", "Bcc")
_ADDRESSES = ("From", "Sender", "Reply-To", *_RECIPIENTS)
_HARMLESS = (errors.NonASCIILocalPartDefect, errors.ObsoleteHeaderDefect)


@dataclass(frozen=True)
class PreparedMail:
    sender: str
    recipients: list[str]
    blind: list[str]
    """Those of the recipients that only the envelope names."""
    international: bool
    """It needs a server with SMTPUTF8."""
    subject: str
    message_id: str
    data: bytes
    gist: str
    """A digest that is the same whenever the same mail is written again."""


def prepare(given: EmailMessage, default_sender: str | None, key: str) -> PreparedMail:
    """Check a message, and write it out. The caller's message is left as it is."""
    if not isinstance(given, EmailMessage) or not isinstance(given.policy, policy.EmailPolicy):
        raise _bad(f"It must be an email.message.EmailMessage with its usual policy, not a {type(given).__name__}.")
    try:
        return _prepare(copy.deepcopy(given), default_sender, key)
    except (errors.MessageError, ValueError, LookupError, AttributeError) as error:
        raise _bad(f"It cannot be written out: {error}.") from None


def _prepare(message: EmailMessage, default_sender: str | None, key: str) -> PreparedMail:
    if default_sender and "From" not in message:
        message["From"] = default_sender
    for part in message.walk():
        _refuse_line_breaks(part)
        _make_safe_for_any_server(part)
    if any(f"Resent-{name}" in message for name in _RECIPIENTS):
        raise _bad("It has Resent- headers, which leave in doubt whom it is for. Attach it to a new message.")
    named = {name: _addresses(message, name) for name in _ADDRESSES}
    recipients = list(dict.fromkeys(address for name in _RECIPIENTS for address in named[name]))
    if not named["From"]:
        raise _bad("It has no From header, and [mail] has no sender.")
    if not recipients:
        raise _bad("It has no recipient in To, Cc or Bcc.")
    sender = (named["Sender"] or named["From"])[0]
    del message["Bcc"]
    if "Date" not in message:
        message["Date"] = formatdate(localtime=True)
    if "Message-ID" not in message:
        domain = sender.rpartition("@")[2]
        message["Message-ID"] = f"<{key}@{domain if domain.isascii() else 'takeback.invalid'}>"
    international = not all(address.isascii() for addresses in named.values() for address in addresses)
    data = message.as_bytes(policy=policy.SMTPUTF8 if international else policy.SMTP)
    data = re.sub(rb"\r\n|\r|\n", b"\r\n", data if data.endswith(b"\n") else data + b"\n")
    if BytesHeaderParser().parsebytes(data).keys() != message.keys():
        raise _bad("One of its headers would be read as several.")
    blind = [address for address in recipients if address not in named["To"] + named["Cc"]]
    subject = str(message.get("Subject", ""))
    message_id = str(message["Message-ID"])
    contents = [(part.get_filename(), part.get_payload(decode=True)) for part in message.walk()]
    gist = hashlib.sha256(ascii((sender, recipients, subject, contents)).encode()).hexdigest()
    return PreparedMail(sender, recipients, blind, international, subject, message_id, data, gist)


def _refuse_line_breaks(part: Message) -> None:
    """Raise if a header has a line break.

    `EmailMessage` lets one through at the end of a value, and within an encoded word.
    """
    for name, value in part.items():
        if not re.fullmatch("[!-9;-~]+", name):
            raise _bad(f"{name!r} is not the name of a header.")
        if str(value).splitlines() not in ([], [str(value)]):
            raise _bad(f"Its {name} header has a line break in it.")


def _make_safe_for_any_server(part: Message) -> None:
    encoding = str(part.get("Content-Transfer-Encoding", "")).lower()
    if part.is_multipart() or encoding in ("base64", "quoted-printable"):
        return
    content = part.get_payload(decode=True)
    is_text = part.get_content_maintype() == "text"
    if isinstance(content, bytes) and (encoding in ("8bit", "binary") or not content.isascii()):
        del part["Content-Transfer-Encoding"]
        part.set_payload(re.sub(rb"\r?\n", b"\r\n", content) if is_text and encoding != "binary" else content)
        encoders.encode_base64(part)


def _addresses(message: EmailMessage, name: str) -> list[str]:
    """The addresses in a header, or an error if one is malformed.

    The parser passes over what it cannot read, which would lose a recipient without a word.
    """
    headers: list[AddressHeader] = message.get_all(name, [])
    for header in headers:
        defects = [defect for defect in header.defects if not isinstance(defect, _HARMLESS)]  # type: ignore[attr-defined]
        if defects or not all(address.username and address.domain for address in header.addresses):
            raise _bad(f"Its {name} header is not a list of addresses, with commas between them: {header}")
    return [address.addr_spec for header in headers for address in header.addresses]


def shown(data: bytes, blind: list[str]) -> Iterator[str]:
    """A mail's main headers, its text and the names of its attachments, as lines."""
    message = message_from_bytes(data, policy=policy.default)
    for name in (*_ADDRESSES, "Subject", "Message-ID"):
        if value := ", ".join(blind) if name == "Bcc" else message.get(name):
            yield f"{name}: {str(value).encode(errors='surrogateescape').decode(errors='replace')}"
    yield ""
    body = message.get_body(("plain", "html"))
    if body is not None:
        yield from body.get_content().splitlines()
    for part in message.walk():
        if part is not body and part.get_filename():
            content = part.get_payload(decode=True)
            size = f", {size_text(len(content))}" if isinstance(content, bytes) else ""
            yield f"Attachment: {part.get_filename()} ({part.get_content_type()}{size})"


def _bad(why: str) -> TakebackError:
    return TakebackError("bad_mail", clean(f"The mail was not sent. {why}"))
