"""Fetching a MovieLens release from GroupLens. Its terms of use are in the README that comes with it."""

import hashlib
import re
import tempfile
import zipfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from recsys_spark.core import terminal
from recsys_spark.core.errors import InputError, RecsysError

BASE_URL = "https://files.grouplens.org/datasets/movielens"
RELEASES = "ml-latest-small", "ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-latest"
MAX_BYTES = 8 << 30  # unpacked; the largest release is under 2 GiB


def download(release: str, parent: Path, base_url: str = BASE_URL) -> Path:
    """The folder appears only once the archive has matched its published MD5 and is wholly unpacked."""
    name = release if release.startswith("ml-") else f"ml-{release}"
    if name not in RELEASES:
        raise InputError(f'unknown release "{release}"; there are {", ".join(RELEASES)}')
    if (parent / name).exists():
        raise InputError(f"{parent / name} exists already; remove it to fetch it again")
    parent.mkdir(parents=True, exist_ok=True)
    url = f"{base_url}/{name}.zip"
    with tempfile.TemporaryDirectory(dir=parent, prefix=".download-") as scratch:
        archive, digest = Path(scratch, "archive.zip"), hashlib.md5(usedforsecurity=False)
        try:
            with urlopen(f"{url}.md5", timeout=60) as reply:
                published = re.findall(r"\b[0-9a-f]{32}\b", reply.read(1000).decode("latin-1"))
            with (
                urlopen(url, timeout=60) as reply,
                open(archive, "wb") as file,
                terminal.bar(name, int(reply.headers.get("Content-Length", 0)), "bytes") as advance,
            ):
                while chunk := reply.read(1 << 18):
                    digest.update(chunk)
                    advance(file.write(chunk))
            if digest.hexdigest() not in published:
                raise RecsysError(f"{url} does not match its published MD5; try again")
            with zipfile.ZipFile(archive) as packed:
                if sum(member.file_size for member in packed.infolist()) > MAX_BYTES:
                    raise RecsysError(f"{url} would unpack to more than {MAX_BYTES >> 30} GiB")
                packed.extractall(Path(scratch, "unpacked"))
        except (OSError, HTTPException, zipfile.BadZipFile) as error:
            raise RecsysError(f"cannot fetch {url}: {error}") from None
        folders = [path for path in Path(scratch, "unpacked").glob("ml-*") if path.is_dir()]
        if len(folders) != 1:
            raise RecsysError(f"{url} does not hold one MovieLens folder")
        return folders[0].rename(parent / name)
