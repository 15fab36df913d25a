import gzip
import hashlib
import io
import json
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock
from urllib.error import URLError

import pytest
import torch
from torch.nn.functional import normalize

from graphs.errors import InputError
from graphs.support.hub import PUBLISHED
from graphs.text.word_vectors import embed_names, nearest_classes

TABLE = {"traffic": (2.0, 0.0), "light": (0.0, 2.0), "café": (-3.0, 4.0)}
GLOVE = "".join(f"{word} {x} {y}\n" for word, (x, y) in TABLE.items()).encode()
BINARY = b"3 2\n" + b"".join(word.encode() + b" " + struct.pack("<2f", *row) + b"\n" for word, row in TABLE.items())
NAMES = ["traffic", "Traffic-Light", "odd_café", "sock"]
EXPECTED = torch.tensor([[1, 0], [0.5**0.5, 0.5**0.5], [-0.6, 0.8], [0, 0]])
FILES = {
    "glove": GLOVE,
    "word2vec": b"3 2\n" + GLOVE.replace(b"\n", b" \n"),
    "binary": BINARY,
    "windows glove": b"\xef\xbb\xbf" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n",
    "windows word2vec": b"\xef\xbb\xbf3 2\r\n" + GLOVE.replace(b"\n", b"\r\n") + b"\r\n",
    "token with spaces": GLOVE.replace(b"light", b"light . . 9 9\nlight"),
}


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_file_gives_the_same_vectors(tmp_path, capsys, kind, zipped):
    if kind == "binary":
        pytest.importorskip("gensim")
    path = tmp_path / ("vectors.gz" if zipped else "vectors")
    path.write_bytes(gzip.compress(FILES[kind]) if zipped else FILES[kind])

    torch.testing.assert_close(embed_names(NAMES, str(path)), EXPECTED)
    assert "knows no word of 'sock'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("empty.txt", b""),
        ("cut.txt", GLOVE[:-6]),
        ("short.txt", b"4 2\n" + GLOVE),
        ("cut.bin", BINARY[:-6]),
        ("cut.gz", gzip.compress(GLOVE)[:-12]),
        ("prose.txt", b"not found here\n"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(InputError, match=f"{name}: not a whole GloVe or word2vec file"):
        embed_names(NAMES, str(tmp_path / name))


def test_nan_and_a_missing_file_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"no such file; .*hf:MODEL"):
        embed_names(NAMES, str(tmp_path / "vectors.txt"))
    (tmp_path / "vectors.txt").write_bytes(b"traffic nan 1\n")
    with pytest.raises(InputError, match="NaN"):
        embed_names(NAMES, str(tmp_path / "vectors.txt"))


def test_real_glove_reads_as_gensim_reads_it(real_data):
    models = pytest.importorskip("gensim.models")

    path = str(real_data / "glove.6B.200d.subset.txt")
    table = models.KeyedVectors.load_word2vec_format(path, no_header=True)
    words = [word for word in table.index_to_key if word.isalpha()]

    torch.testing.assert_close(embed_names(words, path), normalize(torch.from_numpy(table[words])))


@pytest.fixture
def downloader(tmp_path, monkeypatch):
    """gensim's downloader, with a folder of its own and no network."""
    downloader = pytest.importorskip("gensim.downloader")

    monkeypatch.setattr(downloader, "BASE_DIR", str(tmp_path / "gensim-data"))
    monkeypatch.setattr(downloader, "urlopen", Mock(side_effect=URLError("offline")))
    monkeypatch.setattr(downloader.urllib, "urlretrieve", Mock(side_effect=URLError("offline")))
    return downloader


def test_a_name_is_downloaded_once_and_keeps_stdout_clean(downloader, capsys):
    packed = gzip.compress(FILES["word2vec"])
    entry = {"file_name": "tiny-2.gz", "checksum": hashlib.md5(packed).hexdigest(), "parts": 1}
    index = json.dumps({"corpora": {}, "models": {"tiny-2": entry}}).encode()
    downloader.urlopen.side_effect = lambda url: io.BytesIO(index)
    downloader.urllib.urlretrieve.side_effect = lambda url, path, **_: Path(path).write_bytes(packed)

    torch.testing.assert_close(embed_names(NAMES, "tiny-2"), EXPECTED)
    assert capsys.readouterr().out == ""

    downloader.urlopen.reset_mock()
    torch.testing.assert_close(embed_names(NAMES, "tiny-2"), EXPECTED)
    downloader.urlopen.assert_not_called()


def test_a_failed_download_names_the_other_kinds(downloader):
    with pytest.raises(InputError, match=r"cannot download .*'tiny-2'.* a GloVe or word2vec file, or hf:MODEL"):
        embed_names(NAMES, "tiny-2")


def test_without_gensim_the_message_says_where_to_save_the_file_which_is_then_read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    monkeypatch.setenv("GENSIM_DATA_DIR", str(tmp_path))

    with pytest.raises(InputError, match=r"needs the package gensim.* Save https://\S+/tiny-2/tiny-2.gz as") as refusal:
        embed_names(NAMES, "tiny-2")
    path = Path(str(refusal.value).partition(".gz as ")[2].partition(", or ")[0])
    path.parent.mkdir()
    path.write_bytes(gzip.compress(FILES["word2vec"]))
    torch.testing.assert_close(embed_names(NAMES, "tiny-2"), EXPECTED)

    path.write_bytes(gzip.compress(BINARY))
    with pytest.raises(InputError, match="a binary one needs the package gensim"):
        embed_names(NAMES, "tiny-2")


def test_a_published_name_is_not_taken_for_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("secret.txt").write_bytes(GLOVE)

    with pytest.raises(InputError, match="no such file"):
        embed_names(NAMES, PUBLISHED + "secret.txt")


def test_a_text_encoder_is_loaded_once_for_many_threads_and_again_when_it_changes(tmp_path, save_bert, monkeypatch):
    from transformers import AutoModel, BertTokenizer

    save_bert(tmp_path)
    monkeypatch.setattr(AutoModel, "from_pretrained", load := Mock(wraps=AutoModel.from_pretrained))
    tokenize = BertTokenizer.__call__
    inside, crowds = [], []

    def slowly(*arguments, **options):
        inside.append(None)
        time.sleep(0.01)
        crowds.append(len(inside))
        inside.pop()
        return tokenize(*arguments, **options)

    monkeypatch.setattr(BertTokenizer, "__call__", slowly)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda count: embed_names(["sock"] * count, f"hf:{tmp_path}")[0], range(1, 9)))

    assert (load.call_count, max(crowds)) == (1, 1)
    torch.testing.assert_close(results, [results[0]] * 8)
    save_bert(tmp_path, seed=1)
    assert not torch.allclose(embed_names(["sock"], f"hf:{tmp_path}")[0], results[0], atol=1e-3)


def test_a_text_encoder_embeds_each_name_whatever_its_company(tmp_path, save_bert):
    save_bert(tmp_path)

    vectors = embed_names(["sock", "Traffic_Light", "light"], f"hf:{tmp_path}")

    torch.testing.assert_close(vectors.norm(dim=1), torch.ones(3))
    torch.testing.assert_close(vectors[:1], embed_names(["sock"], f"hf:{tmp_path}"))  # padding does not count
    assert not torch.allclose(vectors[0], vectors[2], atol=1e-3)


def test_neighbours_skip_the_class_itself_and_unknown_ones():
    assert nearest_classes(EXPECTED, 10).tolist() == [[1, 2, -1], [0, 2, -1], [1, 0, -1], [-1, -1, -1]]
    assert nearest_classes(EXPECTED[:1], 10).shape == (1, 0)
