import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

import vmt
from benchmarks.search import clustered, fill
from tests.helpers import CLIP_B32, noise, python, tiny_clip, write_picture
from vmt.apps.cli import dispatch
from vmt.apps.search import codes
from vmt.data.captioned import Captioned
from vmt.data.formats.recognise import read_split


@pytest.fixture
def photos(tmp_path):
    for number in range(12):
        write_picture(tmp_path / "photos" / ("2023" if number < 8 else "2023 b") / f"{number}.png", number)
    return tmp_path / "photos"


@pytest.fixture
def index(photos, clip_folder, tmp_path):
    made = vmt.Index(tmp_path / "index", clip_folder, mode="exact")
    assert made.update(photos).added == 12
    return made


def changes(index, *folders, **options):
    return {name: count for name, count in asdict(index.update(*folders, **options)).items() if count}


def contents(folder):
    with closing(sqlite3.connect(folder / "index.sqlite")) as db:
        return dict(db.execute("SELECT path, vectors.vector FROM photos JOIN vectors ON photos.vector = vectors.id"))


def test_search_equals_brute_force(index, photos, clip_folder):
    embedder, paths = vmt.Embedder(clip_folder, "exact"), sorted(map(str, photos.glob("*/*")))
    cosines = embedder.images(paths) @ embedder.texts("a red thing")[0]
    hits = vmt.Index(index.folder, mode="exact").search("a red thing", top=99)
    assert {hit.path: hit.score for hit in hits} == pytest.approx(
        dict(zip(paths, cosines.tolist(), strict=True)), abs=2e-4
    )
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert index.search(image=paths[3], top=1)[0].path == paths[3]
    assert index.search("a red thing", within="2023") == [hit for hit in hits if "/2023/" in hit.path][:10]


def test_a_negative_term_pushes_away(index):
    def place_of_best_blue(**query):
        return [hit.path for hit in index.search(top=12, **query)].index(index.search("blue")[0].path)

    assert place_of_best_blue(text={"red": 1, "blue": 50}) == 0
    assert place_of_best_blue(text="red", minus={"blue": 50}) == 11


def test_an_update_does_only_what_changed(index, photos, monkeypatch):
    index.search("red")
    (photos / "2023/0.png").rename(photos / "moved.png")
    (photos / "2023/1.png").unlink()
    shutil.copy(photos / "2023/2.png", photos / "copy.png")
    os.utime(photos / "2023/3.png", (1, 1))
    write_picture(photos / "2023/4.png", 100)
    write_picture(photos / "new.png", 101)
    (photos / "bad.jpg").write_text("no")
    before, encoded, read = sorted(photos.rglob("*")), [], vmt.data.inputs.images.read_image
    monkeypatch.setattr(
        "vmt.data.inputs.images.read_image", lambda path, **how: encoded.append(path) or read(path, **how)
    )
    assert changes(index) == {"added": 3, "moved": 1, "removed": 1, "unchanged": 9, "failed": 1}
    assert sorted(map(os.path.basename, encoded)) == ["4.png", "bad.jpg", "new.png"]
    assert sorted(photos.rglob("*")) == before
    assert {hit.path for hit in index.search("red", top=13)} == set(map(str, photos.rglob("*.png")))
    assert index.search(image=noise(100), top=1)[0].path.endswith("4.png")


def test_a_renamed_library_and_an_unchanged_one_load_no_model(index, photos, clip_folder, tmp_path):
    (photos / "bad.jpg").touch()
    index.update()
    photos.rename(tmp_path / "renamed")
    code = "import sys, vmt; print(vmt.Index(*sys.argv[1:3]).update(sys.argv[3]), 'torch' in sys.modules)"
    assert "moved=12" in python(code, index.folder, clip_folder, tmp_path / "renamed")
    assert python(code, index.folder, clip_folder, tmp_path / "renamed").endswith("unchanged=12, failed=1) False\n")
    assert len(index) == 12


def test_an_unplugged_drive_empties_nothing(index, photos, tmp_path):
    (photos / "2023").rename(tmp_path / "drive")
    (photos / "2023").symlink_to(tmp_path / "unplugged")
    assert changes(index) == {"unchanged": 4}
    photos.rename(tmp_path / "away")
    with pytest.raises(vmt.VmtError, match="is not there"):
        index.update(photos)
    photos.mkdir()
    with pytest.raises(vmt.VmtError, match="is empty"):
        index.update(photos)
    assert len(index) == 12
    assert changes(index, photos, prune=True) == {"removed": 12}
    assert index.search("red") == []


def test_an_empty_mount_point_keeps_its_photos(index, photos):
    index.store.run("UPDATE photos SET mounted = 1 WHERE CAST(path AS TEXT) LIKE '%2023 b/%'")
    for path in photos.glob("2023 b/*"):
        path.unlink()
    assert changes(index) == {"unchanged": 8}


def test_other_weights_are_refused_by_name(photos, tmp_path):
    for name, seed in (("first", 0), ("same", 0), ("other", 1)):
        vmt.save(tiny_clip(seed), tmp_path / name)
    vmt.Index(tmp_path / "i", tmp_path / "first").update(photos)
    with pytest.raises(vmt.VmtError, match="made with .*first, and the weights of .*other differ"):
        vmt.Index(tmp_path / "i", tmp_path / "other")
    vmt.save(tiny_clip(1), tmp_path / "first")
    with pytest.raises(vmt.VmtError, match="changed since"):
        vmt.Index(tmp_path / "i").search("red")
    vmt.Index(tmp_path / "i", tmp_path / "same").update()
    assert len(vmt.Index(tmp_path / "i").search("red")) == 10


@pytest.mark.parametrize("noted", [True, False])
def test_the_same_weights_in_another_architecture_are_refused(noted, index, clip_folder, tmp_path):
    if not noted:  # as release 0.3.0 left it
        index.store.run("DELETE FROM facts WHERE name = 'behaviour'")
    card = json.loads((shutil.copytree(clip_folder, tmp_path / "m") / "card.json").read_text())
    card["architecture"]["image"]["dropout"] = 0.5
    (tmp_path / "m/card.json").write_text(json.dumps(card))
    assert len(vmt.Index(index.folder, tmp_path / "m").search("red")) == 10
    card["architecture"]["image"]["activation"] = "quick_gelu"
    (tmp_path / "m/card.json").write_text(json.dumps(card))
    with pytest.raises(vmt.VmtError, match="image.activation was gelu, is quick_gelu"):
        vmt.Index(index.folder, tmp_path / "m")


def test_a_damaged_vector_is_left_out_and_then_encoded_again(index, caplog):
    before = index.search("red", 12)
    index.store.run("UPDATE vectors SET vector = zeroblob(length(vector)) WHERE id = 3")
    opened = vmt.Index(index.folder, mode="exact")
    assert len(opened.search("red", 12)) == 11
    assert "damaged" in caplog.text
    assert changes(opened) == {"added": 1, "unchanged": 11}
    assert [hit.path for hit in opened.search("red", 12)] == [hit.path for hit in before]


@pytest.mark.parametrize("damage", [b'[\0/tmp"]', b'["\xff"]'])
def test_a_damaged_list_of_folders_is_named(index, damage):
    index.store.run("UPDATE facts SET value = CAST(? AS TEXT) WHERE name = 'roots'", damage)
    with pytest.raises(vmt.VmtError, match="index.sqlite"):
        index.update()


def test_a_model_in_memory_is_kept_with_the_index(photos, tmp_path):
    (made := vmt.Index(tmp_path / "i", tiny_clip(3))).update(photos)
    assert vmt.Index(tmp_path / "i").search("red") == made.search("red")
    with pytest.raises(vmt.VmtError, match="differ"):
        vmt.Index(tmp_path / "i", tiny_clip(4))


def test_wrong_places_and_newer_formats_are_refused(index, photos, clip_folder, cli, tmp_path):
    assert "holds other things" in cli("index", photos, "--index", photos, "--model", clip_folder).err
    assert "not an index" in cli("search", "red", "--index", tmp_path / "typo").err
    assert not (tmp_path / "typo").exists()
    index.store.run("PRAGMA user_version = 99")
    assert "upgrade vmt" in cli("search", "red", "--index", index.folder).err


def test_the_commands(index, photos, cli, tmp_path):
    at, first = ("--index", index.folder), photos / "2023/0.png"
    Image.open(first).save(photos / "again\n.jpg", quality=98)
    assert cli("index", photos, *at, "--json").lines == [
        {"added": 1, "moved": 0, "removed": 0, "unchanged": 12, "failed": 0}
    ]
    hits = cli("search", "a", "red thing", *at, "--minus", "blue*0.2", "--top", 3, "--json", "--mode", "exact").lines
    assert hits == [
        {"path": hit.path, "score": hit.score} for hit in index.search("a red thing", 3, minus={"blue": 0.2})
    ]
    pair = {str(first), str(photos / "again\n.jpg")}
    piped = cli("search", "--image", first, *at, "--top", 2, "--print0", "--sheet", tmp_path / "s.png").out
    assert set(piped.split("\0")) == pair | {""}
    Image.open(tmp_path / "s.png").verify()
    assert {line["path"] for line in cli("search", *at, "--duplicates", "--threshold", 0.9995, "--json").lines} == pair
    (tmp_path / "c.txt").write_text("red\n\nblue\n")
    ranked = cli("search", "--image", first, *at, "--captions", tmp_path / "c.txt", "--json").lines
    assert sorted(line["text"] for line in ranked) == ["blue", "red"]
    assert ranked[0]["score"] > ranked[1]["score"]


def test_a_search_by_text_reads_only_the_text_tower(index):
    (opened := vmt.Index(index.folder)).search("red")
    assert "for_files" not in vars(opened.embedder.runner)
    assert not hasattr(opened.embedder.runner.for_texts, "image")


def test_kills_and_rivals_change_nothing(clip_folder, tmp_path):
    for number in range(1500):
        write_picture(tmp_path / f"photos/{number}.png", number)
    vmt.Index(tmp_path / "calm", clip_folder, "exact").update(tmp_path / "photos")
    # A server that has imported everything starts each indexer in milliseconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["vmt.apps.embedder", "vmt.apps.search.index", "tyro"])
    rough = vmt.Index(tmp_path / "rough", clip_folder, "exact")

    def start():
        process = context.Process(
            target=dispatch,
            args=[f"index {tmp_path}/photos --index {rough.folder} --model {clip_folder} --mode exact".split()],
        )
        process.start()
        return process

    draws, done = random.Random(0), {}
    for attempt in range(20):
        process = start()
        while attempt > 3 and process.is_alive() and len(rough) <= len(done):
            time.sleep(0.002)
        time.sleep(draws.uniform(0, 0.15 if attempt <= 3 else 0.01))
        process.kill()
        process.join()
        now = contents(rough.folder) if rough.exists else {}
        assert now.items() >= done.items()
        done = now
    assert done
    rivals = [start(), start()]
    assert [(process.join(), process.exitcode)[1] for process in rivals] == [0, 0]
    calm, found = contents(tmp_path / "calm"), contents(rough.folder)
    assert found.keys() == calm.keys()
    assert (
        max(np.abs(np.frombuffer(found[path], "<f2") - np.frombuffer(calm[path], "<f2")).max() for path in calm) < 5e-4
    )
    assert rough.store.vector_count() == 1500


def test_a_large_index_is_searched_through_its_codes(tmp_path, monkeypatch):
    monkeypatch.setattr(codes, "EXACT_UP_TO", 1000)
    vectors = clustered(np.random.default_rng(0), 9000, 64)
    vectors[8999] = vectors[17]
    index = fill(tmp_path, vectors[:8000])
    codes.refresh_codes(index.store)
    fill(tmp_path, vectors[8000:], first=8000)  # too few to make the codes again
    exact = vectors.astype(np.float32)
    for query in exact[::450]:
        order = np.argsort(-(exact @ query), kind="stable")
        assert {hit.id - 1 for hit in index.nearest(query)} == set(order[:10])
        for folder, share in (("/photos/0", 2), ("/photos/0/0", 20)):
            assert {hit.id - 1 for hit in index.nearest(query, 3, folder)} == set(order[order % share == 0][:3])
    assert len(index._nearest._ids) == 1000
    assert [[hit.id - 1 for hit in group] for group in index.duplicates(0.999)] == [[17, 8999]]
    content = (tmp_path / "codes.faiss").read_bytes()
    (tmp_path / "codes.faiss").write_bytes(content[:30_000] + bytes(100_000) + content[130_000:])
    assert [vmt.Index(tmp_path).nearest(exact[row], 1)[0].id - 1 for row in range(0, 8000, 999)] == list(
        range(0, 8000, 999)
    )
    codes.refresh_codes(index.store)
    assert codes.read_codes(index.store)[1] == 9000


def test_a_mac_searches_a_large_index_without_faiss(tmp_path, monkeypatch):
    monkeypatch.setattr(codes, "EXACT_UP_TO", 1000)
    monkeypatch.setattr(codes, "USABLE", False)
    monkeypatch.setitem(sys.modules, "faiss", None)
    vectors = clustered(np.random.default_rng(0), 3000, 64)
    vectors[2999] = vectors[17]
    index = fill(tmp_path, vectors)
    codes.refresh_codes(index.store)
    assert index.nearest(vectors[40].astype(np.float32), 1)[0].id - 1 == 40
    assert [[hit.id - 1 for hit in group] for group in index.duplicates(0.999)] == [[17, 2999]]


@pytest.mark.hub
def test_recall_through_an_index_equals_evals(real_data, cli, tmp_path):
    data = read_split(real_data / "flickr8k/dev.csv", Captioned).take(np.arange(100))
    (tmp_path / "photos").mkdir()
    copies = [shutil.copy(path, tmp_path / "photos") for path in data.paths]
    pairs = [(copies[picture], data.captions[caption]) for picture, caption in data.pairs]
    (tmp_path / "t.tsv").write_text("\n".join(map("\t".join, [("image", "caption"), *pairs])))
    (expected,) = cli("eval", tmp_path / "t.tsv", "--model", CLIP_B32, "--json").lines
    (index := vmt.Index(tmp_path / "i", CLIP_B32)).update(tmp_path / "photos")
    ranked = [(path, [hit.path for hit in index.search(caption)]) for path, caption in pairs]
    found = {top: np.mean([path in hits[: int(top)] for path, hits in ranked]) for top in ("1", "5", "10")}
    assert found == pytest.approx(expected["text_to_image"], abs=0.0041)
    assert found["1"] > 0.7


def test_a_finished_command_leaves_everything_in_the_one_file(clip_folder, colours, tmp_path):
    python("from vmt.apps.cli import main; main()", "index", colours, "--index", tmp_path, "--model", clip_folder)
    assert [path.name for path in tmp_path.glob("index*")] == ["index.sqlite"]
