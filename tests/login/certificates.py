"""Certificates for the servers and clients of these tests."""

import datetime
import ipaddress
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_DAY = datetime.timedelta(days=1)
_PEM = serialization.Encoding.PEM


class Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def pem(self):
        return self.certificate.public_bytes(_PEM).decode()

    @property
    def key_pem(self):
        form = serialization.PrivateFormat.TraditionalOpenSSL
        return self.key.private_bytes(_PEM, form, serialization.NoEncryption()).decode()


def issue(name, by=None, hosts=(), *, is_authority=False, is_old=False):
    """An old one lacks the key identifiers and usages that RFC 5280 asks for, as kubeadm's did."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer = (by.certificate.subject, by.key) if by else (subject, key)
    serial = x509.random_serial_number()
    draft = x509.CertificateBuilder(
        issuer, subject, key.public_key(), serial, now - _DAY, now + _DAY
    )
    draft = draft.add_extension(x509.BasicConstraints(is_authority, None), critical=True)
    if hosts:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
    if not is_old:
        usage = x509.KeyUsage(True, False, False, False, False, is_authority, False, False, False)
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        above = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
        for extension in (usage, own, above):
            draft = draft.add_extension(extension, critical=extension is usage)
    return Pair(draft.sign(signer, hashes.SHA256()), key)


def _host(name):
    return x509.IPAddress(ipaddress.ip_address(name)) if name[0].isdigit() else x509.DNSName(name)


CA = issue("cluster", is_authority=True)
OTHER_CA = issue("other", is_authority=True)
SERVER = issue("server", CA, ["127.0.0.1", "0.0.0.0", "localhost"])
ALICE, BOB = issue("alice", CA), issue("bob", CA)
