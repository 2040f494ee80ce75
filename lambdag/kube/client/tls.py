"""TLS that trusts what kubectl trusts."""

import ssl
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from lambdag.model.errors import BadInput
from lambdag.model.values.text import one_line


class Settings(NamedTuple):
    """Certificates and keys are in PEM."""

    authority: bytes = b""  # With none, the system's are trusted.
    certificate: bytes = b""
    key: bytes = b""
    server_name: str = ""
    is_insecure: bool = False


class _Context(ssl.SSLContext):
    """Carries `tls-server-name`, so that it holds for every client and through every proxy."""

    server_name = ""

    def wrap_bio(self, *buffers: Any, **options: Any) -> ssl.SSLObject:
        if self.server_name:
            options["server_hostname"] = self.server_name
        return super().wrap_bio(*buffers, **options)


def context(settings: Settings) -> ssl.SSLContext:
    # Not the default context: from Python 3.13 on, that refuses the CAs of older clusters.
    made = _Context(ssl.PROTOCOL_TLS_CLIENT)
    made.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A cluster's CA need not be a root.
    made.server_name = settings.server_name.rstrip(".")
    if settings.is_insecure:
        made.check_hostname, made.verify_mode = False, ssl.CERT_NONE
    elif settings.authority:
        try:
            made.load_verify_locations(cadata=settings.authority.decode("ascii", "ignore"))
        except (ssl.SSLError, ValueError):
            raise BadInput("the certificate authority is not a certificate in PEM") from None
    else:
        made.load_default_certs()
    if settings.certificate:
        _load_pair(made, settings.certificate, settings.key or settings.certificate)
    return made


def _load_pair(made: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory() as folder:  # `ssl` reads them only from files.
            paths = Path(folder, "certificate"), Path(folder, "key")
            for path, content in zip(paths, (certificate, key), strict=True):
                path.write_bytes(content)
            made.load_cert_chain(*paths, password="")  # Or OpenSSL would ask for one.
    except OSError as error:
        raise BadInput(f"cannot use the client certificate and key: {one_line(error)}") from None
