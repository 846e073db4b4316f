import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers.loss.loss_for_object_detection import HungarianMatcher, ImageLoss

import vmt
from recipes import detr_coco
from tests.helpers import gap, history, noise, photos, scrambled
from vmt.data.augment import Augmentation
from vmt.data.batches import Draw
from vmt.data.boxed import Boxed
from vmt.data.formats.recognise import find_splits, read_split
from vmt.data.samples import shapes
from vmt.data.sources.boxes import TrainingBoxes
from vmt.ops.boxes import set_loss
from vmt.tasks.detection.metrics import coco_scores
from vmt.tasks.detection.objective import Detection

DETR = "facebook/detr-resnet-50"


@pytest.mark.hub(DETR)
@torch.no_grad()
def test_detr_is_transformers_detr():
    model, reference = vmt.load(DETR), transformers.DetrForObjectDetection.from_pretrained(DETR).eval()
    prepare = transformers.AutoImageProcessor.from_pretrained(DETR, backend="pil")
    for picture in (*photos(), noise(0, size=(1001, 333))):
        assert gap(model.processor.images(picture), prepare(picture, return_tensors="pt").pixel_values) < 1e-5
    model.update_card(image=model.card.image.whole(400))
    pixels = model.processor.images(photos()[0])
    theirs = reference(pixels)
    for ours in (model(pixels), vmt.optimize(model, "exact")(pixels)):
        assert gap(ours.logits, theirs.logits) < 1e-4
        assert gap(ours.boxes, theirs.pred_boxes) < 1e-4


@pytest.mark.hub
@torch.no_grad()
def test_resnet_is_timms():
    import timm

    name = "timm/resnet50.a1_in1k"
    model = vmt.load(name)
    pixels = model.processor.images(photos())
    assert gap(model(pixels), timm.create_model(f"hf-hub:{name}", pretrained=True).eval()(pixels)) < 1e-4


@pytest.mark.parametrize("backbone", [{}, {"backbone": "swin_micro"}])
def test_boxes_do_not_depend_on_batch_mates(backbone):
    model = scrambled(vmt.create("detr_micro", **backbone), 0.02)
    pictures = [noise(0, size=(90, 50)), noise(1, size=(40, 70)), noise(2, size=(64, 64))]
    together = model(model.processor.images(pictures))
    for row, picture in enumerate(pictures):
        alone = model(model.processor.images(picture))
        assert gap(together.logits[row], alone.logits[0]) < 1e-4
        assert gap(together.boxes[row], alone.boxes[0]) < 1e-4


def test_the_loss_is_transformers_loss():
    logits, boxes, wanted = torch.randn(3, 9, 5), torch.rand(3, 9, 4) / 2 + 0.2, torch.rand(3, 4, 4) / 2 + 0.2
    classes = torch.tensor([[1, 3, 3, 0], [-1] * 4, [2, -1, -1, -1]])
    targets = [
        {"class_labels": row[row >= 0], "boxes": box[row >= 0]} for row, box in zip(classes, wanted, strict=True)
    ]
    reference = ImageLoss(HungarianMatcher(1, 5, 2), 4, 0.1, ["labels", "boxes"])
    theirs = reference({"logits": logits, "pred_boxes": boxes}, targets)
    ours = set_loss(logits[None], boxes[None], classes, wanted, torch.tensor(5 / 3))
    for name, other in (("class", "loss_ce"), ("l1", "loss_bbox"), ("giou", "loss_giou")):
        assert ours[name].item() == pytest.approx(theirs[other].item(), rel=1e-5)


def test_parts_of_a_batch_give_its_gradient_even_without_objects(monkeypatch):
    monkeypatch.setenv("VMT_PRECISION", "fp32")
    model, data = vmt.create("detr_micro", num_classes=2), read_split(shapes(), Boxed)
    batch, _ = TrainingBoxes(data, model.processor, Augmentation(crop_scale=0.8)).load(Draw(np.arange(7)))
    batch["classes"][:3] = -1

    def gradient(batch, rows):
        model.zero_grad()
        Detection(model, data).backward(batch, rows, lambda loss: loss)
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    assert gap(gradient(batch, 3), gradient(batch, 7)) < 1e-4
    assert gradient(batch | {"classes": batch["classes"][:, :0], "boxes": batch["boxes"][:, :0]}, 7).isfinite().all()


@pytest.fixture(scope="module")
def shapes_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("shapes")
    detr_coco.main(["--out", str(out), "--device", "cpu"])
    return out


def test_the_sample_is_learned(shapes_run):
    assert max(line.get("val_AP50", 0) for line in history(shapes_run)) > 0.6


def test_boxes_are_in_the_pixels_of_the_upright_original(shapes_run, cli, tmp_path):
    upright = Image.new("RGB", (1400, 1200), (220, 220, 220))
    upright.paste("navy", (800, 100, 1300, 600))
    exif = Image.Exif()
    exif[274] = 6
    upright.save(tmp_path / "a.png")
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif, quality=95)
    (tmp_path / "b.jpg").write_bytes(b"no")
    done = cli(
        "detect", tmp_path, "--model", shapes_run / "best", "--threshold", 0, "--draw", tmp_path / "out", "--json"
    )
    assert done.status == 1
    turned, plain, broken = done.lines
    assert broken.keys() == {"path", "error"}
    best = [next(each["box"] for each in line["objects"] if each["label"] == "blue square") for line in (turned, plain)]
    assert best[0] == pytest.approx(best[1], abs=30)
    assert best[0] == pytest.approx([800, 100, 1300, 600], abs=200)
    assert [Image.open(path).size for path in sorted((tmp_path / "out").iterdir())] == [(1400, 1200)] * 2


@pytest.fixture
def coco(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(3):
        noise(number, size=(100, 50)).save(tmp_path / f"images/{number}.jpg")
    boxes = [
        (7, 90, [10, 10, 30, 20], 0),
        (7, 3, [80, -5, 40, 30], 0),
        (5, 3, [0, 0, 60, 50], 1),
        (5, 90, [70, 20, 20, 20], 0),
    ]
    content = {
        "images": [
            {"id": id_, "file_name": f"{at}.jpg", "width": 100, "height": 50} for at, id_ in enumerate((7, 5, 9))
        ],
        "categories": [{"id": 90, "name": "cat"}, {"id": 3, "name": "dog"}],
        "annotations": [
            {
                "id": at + 1,
                "image_id": image,
                "category_id": kind,
                "bbox": box,
                "iscrowd": crowd,
                "area": box[2] * box[3],
            }
            for at, (image, kind, box, crowd) in enumerate(boxes)
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(content), "utf-8-sig")
    return tmp_path, content


def test_scores_are_the_evaluators_on_the_original_file(coco):
    from faster_coco_eval import COCO, COCOeval_faster

    folder, content = coco
    data, found, results = read_split(folder, Boxed), {}, []
    for picture, id_ in enumerate((7, 5, 9)):
        near = torch.tensor(data.objects[:, 1:6]).repeat(2, 1).float() + 0.03 * torch.randn(8, 5) * (
            torch.arange(5) > 0
        )
        found[picture] = (100, 50), torch.cat((torch.rand(8, 1), near), 1)
        for score, kind, x0, y0, x1, y1 in found[picture][1].tolist():
            box = [100 * x0, 50 * y0, 100 * (x1 - x0), 50 * (y1 - y0)]
            results.append({"image_id": id_, "category_id": (90, 3)[int(kind)], "bbox": box, "score": score})
    reference = COCOeval_faster(truth := COCO(content), truth.loadRes(results), "bbox")
    reference.run()
    assert 0 < reference.stats[0] < 1
    assert list(coco_scores(data, found).values())[:3] == pytest.approx(reference.stats[:3])


def test_boxes_move_with_their_pictures():
    data, processor = read_split(shapes(), Boxed), vmt.create("detr_micro").processor
    alone = np.flatnonzero(np.bincount(data.objects[:, 0].astype(int)) == 1)[:40]
    batch, _ = TrainingBoxes(data, processor, Augmentation(crop_scale=0.5)).load(Draw(alone, seed=3))
    for pixels, (kind,), (box,) in zip(batch["pixels"], batch["classes"], batch["boxes"], strict=True):
        if kind == 1:
            rows, columns = (pixels[..., 0] < 90).nonzero().T
            painted = torch.stack((columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
            assert (64 * box - painted).abs().max() < 2


def test_odd_annotations_are_ordinary_and_broken_ones_are_reported(coco, cli):
    folder, content = coco
    assert cli("check", folder).status == 0
    batch, _ = TrainingBoxes(
        read_split(folder, Boxed), vmt.create("detr_micro").processor, Augmentation(crop_scale=1)
    ).load(Draw(np.arange(3)))
    assert (batch["classes"][1] != 1).all()  # the crowd
    assert (batch["classes"][2] == -1).all()
    assert 0 <= batch["boxes"].min() <= batch["boxes"].max() <= 1
    good = content["annotations"][0]
    faults = [{"bbox": [1, 1, 0, 5]}, {"bbox": [200, 1, 5, 5]}, {"bbox": [1, 2]}, {"image_id": 44}, {"category_id": 45}]
    content["annotations"] += [good | fault | {"id": 100 + at} for at, fault in enumerate(faults)]
    content["images"][2] |= {"width": 50, "height": 100}
    (folder / "instances.json").write_text(json.dumps(content))
    done = cli("check", folder / "instances.json", "--json")
    errors = [line["error"] for line in done.lines if line["kind"] == "annotation"]
    assert done.status == 1
    wanted = ["100: the box has no area", "101: the box lies outside", "102", "'44'", "'45'", "100 x 50 when upright"]
    assert all(part in error for part, error in zip(wanted, errors, strict=True))


@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_layouts_give_what_coco_gives(layout, coco, tmp_path):
    folder, root = coco[0], tmp_path / "yolo"
    for split in ("train", "valid"):
        shutil.copytree(folder / "images", root / layout.format(kind="images", split=split))
        (labels := root / layout.format(kind="labels", split=split)).mkdir(parents=True)
        (labels / "0.txt").write_bytes(b"\xef\xbb\xbf0 0.25 0.4 0.3 0.4\r\n\r\n1\t1 0.2  0.4 0.6\r\n")
        (labels / "1.txt").write_text("0 .7 .4 .9 .4 .9 .8\n2 .5 .5 .1 .1\n0 50 20 10 10")
    (root / "data.yaml").write_text("names:\n  0: cat\n  1: no\n")
    expected = read_split(folder / "instances.json", Boxed).objects[[0, 1, 3], :6]
    for data in (root, root / "data.yaml"):
        splits = find_splits(data, Boxed)
        assert (splits.keys(), splits["val"].classes, len(splits["val"])) == ({"train", "val"}, ["cat", "no"], 3)
        np.testing.assert_allclose(splits["train"].objects[:, :6], expected, atol=1e-9)
        assert [fault.split(": ")[1][:17] for fault in splits["val"].faults] == [
            "there is no class",
            "the numbers are p",
        ]


def test_tuning_keeps_the_rows_of_known_classes():
    model = scrambled(vmt.create("detr_micro", num_classes=3))
    model.update_card(labels=["cat", "dog", "N/A"])
    before = model.head.weight.clone()
    model.relabel(["fox", "Dog"], ["fox", "Dog"])
    assert torch.equal(model.head.weight[1:], before[[1, 3]])
    assert not model.head.weight[0].any()
