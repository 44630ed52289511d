"""The key that signs orders. Gateways pin its public half."""

from base64 import b64encode

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from denox_cloud.running.home import Home, changing
from denox_cloud.running.private import write_private
from denox_shared.errors import BadInput

KEY_FILE = "models.key"


def signing_key(home: Home) -> Ed25519PrivateKey:
    """It is made on first use."""
    path = home.keys / KEY_FILE
    if not path.exists():
        with changing(home.folder):
            if not path.exists():
                form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
                write_private(
                    path, Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption())
                )
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (TypeError, ValueError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{path} is not an unencrypted Ed25519 key in PEM; restore it from a backup")
    return key


def public_text(key: Ed25519PrivateKey) -> str:
    """For `model_key` in a site file."""
    return b64encode(key.public_key().public_bytes_raw()).decode()
