"""Text is decoded by its byte-order mark or by --encoding, and never by a guess."""

import io

import pytest

from tests.data.trees import read, tree, write
from vmt import VmtError
from vmt.data.io.text import read_lines

LABELS = {"gbk": "狗猫", "shift_jis": "猫犬", "cp1250": "čř", "cp1252": "éü", "cp1253": "αβ", "cp1251": "жя"}


def table(labels):
    return f"path,label\na.png,{labels[0]}\nb.png,{labels[1]}\n"


@pytest.mark.parametrize("labels", LABELS.values())
@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_needs_no_flag(labels, saved_as, tmp_path):
    path = write(tree(tmp_path, "a.png b.png"), {"t.csv": table(labels).encode(saved_as)})
    assert read(path) == {"a.png": [labels[0]], "b.png": [labels[1]]}


@pytest.mark.parametrize(("encoding", "labels"), [*LABELS.items(), ("utf-16-le", "ab")])
@pytest.mark.parametrize("named", ["t.csv", "."])
def test_other_encodings_need_the_flag(encoding, labels, named, tmp_path, cli):
    write(tree(tmp_path, "a.png b.png"), {"t.csv": table(labels).encode(encoding)})
    done = cli("check", tmp_path / named)
    assert done.status == 2
    assert f"t.csv, line {1 if encoding == 'utf-16-le' else 2}" in done.err
    assert "--encoding" in done.err
    lines = cli("check", tmp_path / named, "--encoding", encoding, "--json").lines
    assert {line["class"] for line in lines} == set(labels)


def test_a_byte_order_mark_wins_over_the_flag(tmp_path):
    assert read_lines(write(tmp_path, {"t.txt": "猫".encode("utf-8-sig")}), "cp1252") == ["猫"]


def test_only_cr_and_lf_end_lines(tmp_path):
    path = write(tmp_path, {"t.txt": "a\tb\u2028c\x85d\r\n\ne\rf"})
    assert read_lines(path) == ["a\tb\u2028c\x85d", "", "e", "f"]


def test_long_files_keep_their_lines_and_their_count(tmp_path):
    lines = [f"猫{number}" for number in range(300_000)]
    content = "\r\n".join(lines).encode()
    assert read_lines(write(tmp_path, {"t.txt": content})) == lines
    with pytest.raises(VmtError, match="line 300001:"):
        read_lines(write(tmp_path, {"t.txt": content + b"\r\n\xe9t\xe9"}))


@pytest.mark.parametrize("encoding", ["klingon", "base64", "rot13"])
def test_an_unknown_encoding_is_refused(encoding, colours, cli):
    assert "is not known" in cli("check", colours, "--encoding", encoding).err


@pytest.mark.parametrize(
    "command",
    [
        "embed --text --input {file} --model {clip}",
        "embed --text --input - --model {clip}",
        "zero-shot {photo} --labels {file} --model {clip}",
    ],
)
def test_commands_take_the_flag(command, cli, clip_folder, colours, tmp_path, monkeypatch):
    file = write(tmp_path, {"t.txt": "red\ncafé\n".encode("cp1252")})
    words = command.format(file=file, clip=clip_folder, photo=colours / "red/0.png").split()
    for flags in ([], ["--encoding", "cp1252"]):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
        done = cli(*words, "--json", *flags)
        assert "café" in str(done.lines) if flags else (done.status, "line 2" in done.err) == (2, True)
