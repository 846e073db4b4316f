"""Videos and exclusion in an index."""

import io
import os
import shutil
import sqlite3
from fractions import Fraction

import av
import numpy as np
import pytest

import vmt
from tests.helpers import COLOURS, SIGLIP2, noise, write_picture, write_video
from vmt.data.io.video import clip_of, frame_at, sampled_frames, spread_frames, start_of

RED, GREEN, BLUE = COLOURS.values()
FORMS = [
    ("a.mp4", {}),
    ("a.avi", {}),
    ("a.mts", {"format": "mpegts"}),
    ("a.webm", {}),
    ("a.webm", {"live": "1"}),
]


@pytest.mark.parametrize(("name", "options"), FORMS)
def test_frames_are_found_by_their_time(name, options, tmp_path):
    path = write_video(tmp_path / name, [(5 * level,) * 3 for level in range(50)], plain=True, **options)
    assert [np.mean(each) / 5 for each in spread_frames(path, 5)] == pytest.approx([5, 15, 25, 35, 45], abs=2.5)
    assert np.mean(frame_at(path, 3.3)) / 5 == pytest.approx(33, abs=1.5)
    with av.open(io.BytesIO(clip_of(path, 2, 1))) as clip:
        levels = [frame.to_ndarray(format="rgb24").mean() / 5 for frame in clip.decode()]
    assert (levels[0], levels[-1]) == pytest.approx((20, 29), abs=1.5)


def test_wide_pixels_a_late_start_and_a_cut_file(tmp_path, caplog):
    with av.open(path := str(tmp_path / "a.mkv"), "w") as video:
        stream = video.add_stream("mpeg4", 10, width=48, height=40)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        for number in range(300):
            (frame := av.VideoFrame.from_image(noise(number))).pts = 30 + number
            video.mux(stream.encode(frame))
    assert (frame_at(path, 0).size, start_of(path), len(list(sampled_frames(path, 1)))) == ((96, 40), 3, 30)
    assert not caplog.text
    os.truncate(path, os.path.getsize(path) // 2)
    assert 10 < len(list(sampled_frames(path, 1))) < 20
    assert "seconds can be read" in caplog.text


def test_an_index_gains_moves_and_loses_a_videos_scenes(clip_folder, tmp_path, cli):
    def counts():
        with sqlite3.connect(tmp_path / "index/index.sqlite") as db:
            return db.execute("PRAGMA user_version").fetchone()[0], db.execute(
                "SELECT count(*) FROM vectors"
            ).fetchone()[0]

    album, index = tmp_path / "album", vmt.Index(tmp_path / "index", clip_folder, "exact")
    write_picture(album / "a.png", 1)
    index.update(album)
    assert counts() == (1, 1)
    video = write_video(album / "films/a.mp4", [(0, 0, 0)] * 5 + [RED] * 15 + [BLUE] * 30 + [GREEN] * 20)
    (album / "broken.mp4").write_bytes(b"no video")
    changes = index.update()
    assert (changes.added, changes.unchanged, changes.failed, counts()) == (1, 1, 1, (2, 4))
    for colour, start in ((RED, 0.5), (BLUE, 2), (GREEN, 5)):
        (hit,) = index.search(image=noise(0, colour), top=1, within="films")
        assert (hit.path, hit.time) == (str(video), pytest.approx(start, abs=0.35))
    assert [
        line.keys() for line in cli("search", "a", "--index", index.folder, "--json", "--within", "films").lines
    ] == [{"path", "score", "time"}] * 3
    assert [hit.id for hit in index.search("a", 2, offset=1)] == [hit.id for hit in index.search("a", 3)[1:]]

    shutil.copy(video.rename(album / "b.mp4"), album / "c.mp4")
    changes = index.update()
    assert (changes.moved, changes.added, counts()[1], len(index.search("a", 99))) == (1, 1, 4, 7)
    assert [[hit.path[-5:] for hit in group] for group in index.duplicates(0.9999)] == [["b.mp4", "c.mp4"]]
    for each in album.glob("*.mp4"):
        each.unlink()
    assert (index.update().removed, counts()[1], len(index.search("a", 99))) == (2, 1, 1)


@pytest.mark.hub
def test_real_scenes_are_found_by_a_sentence(real_data, tmp_path):
    (tmp_path / "film").mkdir()
    shutil.copy(real_data / "big-buck-bunny.webm", tmp_path / "film")
    (index := vmt.Index(tmp_path / "index", SIGLIP2)).update(tmp_path / "film")
    scenes = {
        "a meadow with trees under pink clouds": (1, 12),
        "a stream": (11.8, 15.7),
        "a bird on a branch": (15.7, 21),
    }
    for sentence, (start, end) in scenes.items():
        assert start <= index.search(sentence, 1)[0].time < end, sentence
    assert (
        index.search("a bird on a branch", 1, exclude="bird")[0].time != index.search("a bird on a branch", 1)[0].time
    )
