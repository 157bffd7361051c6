"""TNEF (winmail.dat) as MIME parts.

tnefparse trusts the counts in its input, so a few corrupt bytes can make it loop billions of times.
It therefore runs in a child process with a CPU limit: `python -m` on this module.
"""

import mimetypes
import resource
import subprocess
import sys

import msgspec
lazy from tnefparse import TNEF

from autopilot.integrations.mail.mime import Part, decode_text

CPU_LIMIT_SECONDS = 5
# PidLidLocation, PidLidAppointmentStartWhole and PidLidAppointmentEndWhole, in [MS-OXOCAL].
_MEETING_PROPERTIES = {0x8208: "Location", 0x820D: "Start (UTC)", 0x820E: "End (UTC)"}
_APPOINTMENT_PROPERTY_SET = "00062002-0000-0000-c000-000000000046"


def read_tnef(data: bytes) -> Part:
    """Raise CalledProcessError if `data` is corrupt or exceeds `CPU_LIMIT_SECONDS`."""
    output = subprocess.check_output(
        [sys.executable, "-P", "-m", __name__, str(CPU_LIMIT_SECONDS)],
        input=data,
        stderr=subprocess.DEVNULL,
    )
    return msgspec.msgpack.decode(output, type=Part)


def _convert_tnef(tnef: TNEF) -> Part:
    codepage = tnef.codepage or ""
    parts = [Part("text/plain", _format_meeting(tnef).encode())]
    if not tnef.objects[-1].good_checksum:
        parts.append(Part("text/plain", b"[The TNEF part of this mail is truncated or damaged.]"))
    if body := tnef.body or tnef.htmlbody:
        content_type = "text/plain" if tnef.body else "text/html"
        if isinstance(body, str):
            parts.append(Part(content_type, body.rstrip("\0").encode(), "utf-8"))
        else:
            parts.append(Part(content_type, body.rstrip(b"\0"), codepage if tnef.body else ""))
    elif rtf := tnef.rtfbody:
        parts.append(Part("text/rtf", rtf))
    for attachment in tnef.attachments:
        if isinstance(attachment._name, bytes):  # tnefparse would decode it as UTF-8
            attachment._name = decode_text(attachment._name, codepage)
        filename = attachment.long_filename()
        if hasattr(attachment, "embed"):
            parts.append(Part("text/plain", f"[Attached mail: {filename}]".encode()))
            parts.append(_convert_tnef(attachment.embed))
            continue
        content_type = mimetypes.guess_file_type(filename)[0] or "application/octet-stream"
        parts.append(Part(content_type, attachment.data, filename=filename, is_attachment=True))
    return Part("multipart/mixed", children=parts)


def _format_meeting(tnef: TNEF) -> str:
    labels = {TNEF.ATTDATESTART: "Start", TNEF.ATTDATEEND: "End"}
    fields = {
        _MEETING_PROPERTIES[attribute.guid_prop]: attribute.data
        for attribute in tnef.mapiprops
        if attribute.guid_prop in _MEETING_PROPERTIES
        and str(attribute.guid) == _APPOINTMENT_PROPERTY_SET
    }
    if "Start (UTC)" not in fields:
        fields |= {
            labels[attribute.name]: attribute.data
            for attribute in tnef.msgprops
            if attribute.name in labels
        }
    return "\n".join(f"{label}: {value}" for label, value in fields.items() if value)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
    sys.stdout.buffer.write(msgspec.msgpack.encode(_convert_tnef(TNEF(sys.stdin.buffer.read()))))
