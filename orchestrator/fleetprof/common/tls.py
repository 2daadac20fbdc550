"""Reading TLS files, and explaining why a handshake failed."""

import ssl
from pathlib import Path
from typing import NamedTuple

# OpenSSL's X509_V_ERR_* numbers.
_OUT_OF_DATE = (9, 10)
_WRONG_NAME = (62, 64)
# OpenSSL's reasons when the peer answers the handshake in plain text.
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class TlsProblem(NamedTuple):
    detail: str
    remedy: str


def check_ca_file(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ValueError(f"{path} can't be read as PEM certificates: {error.strerror}") from error
    return path


def read_ca_file(path: Path) -> bytes:
    return check_ca_file(path).read_bytes()


def server_context(cert: Path, key: Path) -> ssl.SSLContext:
    def refuse_passphrase() -> str:
        raise ValueError(f"--tls-key {key} is encrypted: give one without a passphrase")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, refuse_passphrase)
    except OSError as error:
        detail = f"--tls-cert and --tls-key are not a PEM certificate and its key: {error.strerror}"
        raise ValueError(detail) from error
    return context


def explain(error: BaseException | None, peer: str, ca_setting: str) -> TlsProblem | None:
    """Describes a TLS misconfiguration, which a retry won't fix. Returns None for any other error."""
    # Causes can form a circle, as when redis-py raises a connection's stored error again while it reconnects.
    seen = set()
    while error and id(error) not in seen and not isinstance(error, ssl.SSLError):
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        detail = f"The certificate of {peer} can't be trusted: {error.verify_message.rstrip('.')}."
        if error.verify_code in _WRONG_NAME:
            return TlsProblem(detail, "Use a name that the certificate holds, or add this one to it.")
        if error.verify_code in _OUT_OF_DATE:
            return TlsProblem(detail, "Renew it, and check this host's clock.")
        return TlsProblem(detail, f"Set {ca_setting} to its CA's PEM file.")
    reason = getattr(error, "reason", None)
    if reason in _NOT_TLS:
        return TlsProblem(f"{peer} doesn't speak TLS.", "Give it a certificate, or correct the URL's scheme.")
    if reason == "TLSV13_ALERT_CERTIFICATE_REQUIRED":
        return TlsProblem(f"{peer} asks for a client certificate.", "Give one, or turn that check off.")
    return None
