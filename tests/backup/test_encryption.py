import random
import threading

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pyrage import x25519

from kvstore.backup.encryption import decrypt, encrypt, parse_identities, parse_recipient
from kvstore.backup.file import BadBackup

KEY, OTHER = x25519.Identity.generate(), x25519.Identity.generate()
PUBLIC = str(KEY.to_public())
KEYGEN = f"# created: 2030-01-31T14:05:00Z\n# public key: {PUBLIC}\n{KEY}\n"
DATA = random.Random(1).randbytes(300_000)


def in_pieces(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


def sealed(data=DATA, to=PUBLIC):
    return b"".join(encrypt(in_pieces(data, 50_000), [parse_recipient(to)]))


def opened(data, key_file=KEYGEN, size=70_000):
    content = key_file if isinstance(key_file, bytes) else key_file.encode()
    return b"".join(decrypt(in_pieces(data, size), parse_identities(content, lambda: "")))


@pytest.mark.parametrize("length", [0, 1, 1 << 16, len(DATA)])
@pytest.mark.parametrize("size", [7, 1 << 20])
def test_a_stream_comes_back_whatever_its_pieces(length, size):
    assert opened(sealed(DATA[:length]), size=size) == DATA[:length]
    assert opened(DATA[:length], size=size) == DATA[:length]


def test_output_keeps_up_with_input_and_an_abandoned_stream_leaves_no_thread():
    threads, taken = threading.active_count(), []
    source = (taken.append(1) or DATA for _ in range(1000))
    stream = decrypt(encrypt(source, [KEY.to_public()]), [KEY])
    assert DATA.startswith(next(stream)) and len(taken) == 1
    stream.close()
    del stream
    assert threading.active_count() == threads


@pytest.mark.parametrize(
    "saved",
    [
        str(KEY),
        KEYGEN.replace("\n", "\r\n").encode("utf-8-sig"),
        KEYGEN.encode("utf-16"),
        f"Public key: {PUBLIC}\n{KEYGEN}",
        f"\n{OTHER}\n\n  {KEY}  # The new one.\n",
    ],
    ids=["bare", "notepad", "powershell", "with stderr", "two keys"],
)
def test_an_identity_file_is_read_however_it_was_saved(saved):
    assert opened(sealed(), saved) == DATA


def test_ssh_keys_work():
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    private = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
    )
    assert opened(sealed(to=f"{public.decode()} me@host"), private) == DATA


def test_a_wrong_key_is_explained_and_never_repeated():
    for parse, text, reason in [
        (parse_recipient, str(KEY), "that is a private key"),
        (parse_recipient, PUBLIC[:-1], "not an X25519 public key"),
        (lambda text: opened(b"", text), PUBLIC, "no private key"),
        (lambda text: opened(b"", text), KEYGEN[:-5], "line 3 is cut short"),
    ]:
        with pytest.raises(ValueError, match=reason) as refusal:
            parse(text)
        assert str(KEY)[20:40] not in str(refusal.value)
    with pytest.raises(BadBackup, match="a key that --identity lacks"):
        opened(sealed(), str(OTHER))
    with pytest.raises(BadBackup, match="give its private key"):
        list(decrypt([sealed()], []))


def test_a_cut_or_damaged_stream_is_refused():
    whole = sealed()
    last_chunk = len(DATA) % (1 << 16) + 16
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for bad in (whole[:40], whole[:-1], whole[:-last_chunk], flipped, whole + b"x"):
        with pytest.raises(BadBackup, match="cut short, or damaged"):
            opened(bad)
