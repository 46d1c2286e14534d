"""The pseudonyms of published datasets: keyed hashes, with the key and the mapping stored locally."""

import csv
import hmac
import os
import re
import secrets
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from asr_atlas.utils.files import atomic_write

KEY_VARIABLE = "ASR_ATLAS_PSEUDONYM_KEY"

_DIGIT_COUNT = 15
_PSEUDONYM = re.compile(rf"[a-z]+-[0-9a-f]{{{_DIGIT_COUNT}}}")
_HEADER = ["pseudonym", "original"]


class PseudonymStore:
    """Gives a value the same pseudonym in every split and dataset that is published with one key.

    An unkeyed hash could be reversed by guessing names, and numbers would shift when a speaker is added.
    """

    def __init__(self) -> None:
        from huggingface_hub import constants

        self._directory = Path(constants.HF_HOME, "asr-atlas")
        self._originals: dict[str, str] = {}

    def _lock(self) -> FileLock:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self._directory / ".lock")

    @cached_property
    def _key(self) -> bytes:
        if key := os.environ.get(KEY_VARIABLE):
            return key.encode()
        path = self._directory / "pseudonym.key"
        with self._lock():
            if not path.exists():
                with atomic_write(path) as temporary:
                    temporary.write_text(secrets.token_hex(), encoding="utf-8")
        return path.read_bytes().strip()

    def get_pseudonym(self, kind: str, value: str) -> str:
        """Return `KIND-HASH` for `value`. A pseudonym is returned unchanged, for republished datasets."""
        if _PSEUDONYM.fullmatch(value):
            return value
        digest = hmac.digest(self._key, f"{kind}:{value}".encode(errors="replace"), "sha256").hex()
        pseudonym = f"{kind}-{digest[:_DIGIT_COUNT]}"
        self._originals[pseudonym] = value
        return pseudonym

    def save_mapping(self) -> Path | None:
        """Add the pseudonyms given so far to pseudonyms.csv and return its path, or None without any."""
        if not self._originals:
            return None
        path = self._directory / "pseudonyms.csv"
        with self._lock(), path.open("a+", encoding="utf-8", errors="replace", newline="") as file:
            file.seek(0)
            saved = {row[0] for row in csv.reader(file) if row}
            rows = [_HEADER, *self._originals.items()]
            csv.writer(file).writerows(row for row in rows if row[0] not in saved)
        return path
