import pickle
import shutil

import numpy as np
import pytest
import scipy.io

from tests.helpers import python, write_classes, write_picture
from vmt import VmtError
from vmt.data.formats.recognise import read_split
from vmt.data.labelled import Labelled
from vmt.data.splits import labelled_splits
from vmt.data.strings import Strings


def pairs(data, root):
    return {
        path.removeprefix(f"{root}/"): sorted(data.classes[label] for label in labels if label >= 0)
        for path, labels in zip(data.inputs, data.labels.tolist(), strict=True)
    }


def test_litter_is_never_a_class_and_namesakes_are_two_pictures(tmp_path):
    write_classes(tmp_path, **{"cat": 1, "dog": 1, "__MACOSX": 1, ".ipynb_checkpoints": 1, "@eaDir": 1})
    (tmp_path / "LICENSE.txt").write_text("free")
    assert pairs(read_split(tmp_path, Labelled), tmp_path) == {"cat/0.png": ["cat"], "dog/0.png": ["dog"]}


def test_validation_classes_go_by_name_not_position(tmp_path):
    write_classes(tmp_path / "train", ant=2, bee=2, sea_cow=2)
    write_classes(tmp_path / "val", seed=1, **{"Sea Cow": 1, "bee": 1})
    val = labelled_splits(tmp_path, None, 0).val
    assert pairs(val, tmp_path / "val") == {"Sea Cow/0.png": ["sea_cow"], "bee/0.png": ["bee"]}
    write_classes(tmp_path / "val", seed=2, yak=1)
    with pytest.raises(VmtError, match="no class 'yak'"):
        labelled_splits(tmp_path, None, 0)


def test_an_id_tells_namesakes_apart():
    known = ["n02012849", "n03126707"], ["crane", "crane"], "the model"
    assert Labelled.from_pairs([("a", "n03126707")]).matched_to(*known).labels.item() == 1
    with pytest.raises(VmtError, match="ambiguous.*n02012849, n03126707"):
        Labelled.from_pairs([("a", "crane")]).matched_to(*known)


def test_holding_out_is_seeded_and_stratified(tmp_path):
    write_classes(tmp_path, common=40, rare=3, single=1)
    first, again, other = (labelled_splits(tmp_path, None, seed) for seed in (0, 0, 1))
    assert first.val.counts().tolist() == [8, 1, 0]
    assert not set(first.val.inputs) & set(first.train.inputs)
    assert list(first.val.inputs) == list(again.val.inputs) != list(other.val.inputs)


def test_copies_are_never_held_out_and_given_ones_are_reported(tmp_path, caplog):
    write_classes(tmp_path / "d", a=10, b=10)
    for index in range(10):
        shutil.copy(tmp_path / f"d/a/{index}.png", tmp_path / f"d/a/copy{index}.png")
    splits = labelled_splits(tmp_path / "d", None, 0)
    train, val = ({(tmp_path / path).read_bytes() for path in each.inputs} for each in (splits.train, splits.val))
    assert val and not train & val
    shutil.copytree(tmp_path / "d/b", tmp_path / "v/b")
    labelled_splits(tmp_path / "d", tmp_path / "v", 0)
    assert f"{tmp_path}/v/b/0.png = {tmp_path}/d/b/0.png" in caplog.text


@pytest.mark.parametrize("table", ["kaggle", "devkit", "plain", None])
def test_imagenet_as_distributed(table, tmp_path):
    root = tmp_path / "ILSVRC/Data/CLS-LOC" if table == "kaggle" else tmp_path
    write_classes(root / "train", n01440764=1, n02119789=1)
    names = [write_picture(root / f"val/ILSVRC2012_val_0000000{n}.JPEG", n).stem for n in (1, 2)]
    write_picture(root / "test/ILSVRC2012_test_00000001.JPEG", 3)
    if table == "kaggle":
        rows = f"ImageId,PredictionString\n{names[1]},n01440764 1 2 3 4\n{names[0]},n02119789 1 2 3 4\n"
        (tmp_path / "LOC_val_solution.csv").write_text(rows)
    elif table == "devkit":
        (data := tmp_path / "ILSVRC2012_devkit_t12/data").mkdir(parents=True)
        (data / "ILSVRC2012_validation_ground_truth.txt").write_text("1\n449\n")
        synsets = np.array([(1, "n02119789"), (449, "n01440764")], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        scipy.io.savemat(data / "meta.mat", {"synsets": synsets})
    elif table == "plain":
        (tmp_path / "val.csv").write_text(f"file,label\n{names[0]}.JPEG,n02119789\n{names[1]}.JPEG,n01440764\n")
    else:
        with pytest.raises(VmtError, match="LOC_val_solution.csv"):
            labelled_splits(tmp_path, None, 0)
        return
    val = labelled_splits(tmp_path, None, 0).val
    assert [val.names[label] for label in val.labels[:, 0]] == ["kit fox, Vulpes macrotis", "tench, Tinca tinca"]


MANY_FILES = """
import gc, multiprocessing, psutil, resource
from vmt.data.labelled import Labelled

def read_all():
    before = psutil.Process().memory_full_info().uss
    sum(map(len, data.inputs))
    results.put(psutil.Process().memory_full_info().uss - before)

start = psutil.Process().memory_info().rss
data = Labelled.from_pairs(
    (f"/data/imagenet/train/n{i % 1000:08d}/n{i % 1000:08d}_{i}.JPEG", f"n{i % 1000:08d}") for i in range(1_300_000)
)
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - start
fork = multiprocessing.get_context("fork")
results = fork.Queue()
for _ in range(3):
    fork.Process(target=read_all).start()
print(peak >> 20, sum(results.get() for _ in range(3)) >> 20)
"""


@pytest.mark.skipif("not __import__('sys').platform == 'linux'")
def test_a_list_of_imagenets_size_is_small_and_stays_shared():
    peak, copied_by_workers = map(int, python(MANY_FILES).split())
    assert peak < 300
    assert copied_by_workers < 15


def test_strings_reach_a_spawned_worker_whole():
    for texts in ([], ["", "ça", "\udcff"]):
        assert list(pickle.loads(pickle.dumps(Strings(texts)))) == texts
