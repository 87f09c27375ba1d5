import hashlib
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from recsys_spark.core.errors import RecsysError
from recsys_spark.ingest.download import download


@pytest.fixture
def mirror(tmp_path):
    served = tmp_path / "served"
    served.mkdir()
    for name in ("ml-100k", "ml-1m"):
        with zipfile.ZipFile(served / f"{name}.zip", "w") as archive:
            archive.writestr(f"{name}/u.data", "1\t1\t5\t874965758\n")
    for name in ("ml-100k", "ml-1m"):  # the second sum is wrong
        digest = hashlib.md5((served / "ml-100k.zip").read_bytes()).hexdigest()
        (served / f"{name}.zip.md5").write_text(f"MD5 ({name}.zip) = {digest}\n")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_verified_archive_is_unpacked(recsys, mirror, tmp_path):
    recsys("download", "100k", "--output", tmp_path / "data", "--mirror", mirror)
    assert (tmp_path / "data/ml-100k/u.data").read_text().startswith("1\t1\t5")
    assert (
        "exists already" in recsys("download", "100k", "--output", tmp_path / "data", "--mirror", mirror, status=2).err
    )


@pytest.mark.parametrize(("release", "message"), [("1m", "does not match"), ("20m", "404"), ("2m", "unknown release")])
def test_a_failed_download_leaves_nothing(mirror, tmp_path, release, message):
    with pytest.raises(RecsysError, match=message):
        download(release, tmp_path / "data", mirror)
    assert not list(tmp_path.glob("data/*"))
