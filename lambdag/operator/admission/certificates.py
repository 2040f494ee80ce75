"""Makes the webhook's self-signed certificate, and says when it is due for renewal."""

import datetime
import ipaddress
from collections.abc import Collection
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LIFETIME = datetime.timedelta(days=360)
RENEWED_WITH_LEFT = LIFETIME / 3
_CLOCK_SKEW = datetime.timedelta(hours=1)


class Pair(NamedTuple):
    """A certificate and its key, in PEM."""

    certificate: bytes
    key: bytes


def make(hosts: Collection[str], now: datetime.datetime) -> Pair:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    # Two are trusted at once during a renewal, and a client finds the signer by its name.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"lambdag {serial:x}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_name_of, sorted(hosts))), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, form, serialization.NoEncryption())
    return Pair(certificate.public_bytes(pem), secret)


def will_do(pair: Pair, hosts: Collection[str], now: datetime.datetime) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, password=None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return False
    return (
        key.public_key() == certificate.public_key()
        and set(map(_name_of, hosts)) <= set(names)
        and now < certificate.not_valid_after_utc - RENEWED_WITH_LEFT
    )


def is_certificate(pem: bytes) -> bool:
    try:
        return bool(x509.load_pem_x509_certificate(pem))
    except ValueError:
        return False


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
