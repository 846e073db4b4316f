import pytest
import torch

import vmt
from recipes import captioning
from tests.helpers import COLOURS, gap, history, noise, scrambled, write_classes
from vmt.base.card import Generation, TextInput
from vmt.data.text import train_tokenizer
from vmt.infer.generation import generate
from vmt.models.flamingo import Flamingo
from vmt.models.vit import ViT
from vmt.tasks.captioning import training
from vmt.tasks.captioning.metrics import caption_scores

SMALL = {"resampler_width": 32, "cross_heads": 2, "latents": 3}


def language_model(**changes):
    model = scrambled(vmt.create("gpt_tiny", width=64, depth=3, vocabulary=320, **changes))
    model.tokenizer = train_tokenizer(["red green blue it is what colour? picture"] * 2, 320, "none")
    model.update_card(text=TextInput(128, padding="longest"), generation=Generation((2,)))
    return model


@pytest.mark.parametrize(("tower", "every"), [("vit_micro", 1), ("swin_micro", 2)])
def test_before_training_it_is_its_language_model(tower, every):
    language = language_model(positions="learned", dropout=0.3)
    model = Flamingo.around(vmt.create(tower), language, cross_every=every, **SMALL)
    ids = torch.tensor([[5, 2, 7, 8, 2, 9], [2, 4, 4, 4, 4, 4]])
    for mode in (False, True):
        assert torch.equal(model.train(mode)(ids, torch.randn(2, 2, 3, 32, 32)), language.eval()(ids))
    assert not any(each.requires_grad for part in (language, model.image) for each in part.parameters())


def test_a_token_sees_the_latest_picture_and_none_after_it():
    model, ids = scrambled(vmt.create("flamingo_micro"), 0.2), torch.tensor([[5, 6, 2, 7, 8, 2, 9]])
    videos = torch.randn(1, 2, 4, 3, 32, 32)
    expected = model(ids, videos)
    assert gap(model(ids)[:, :2], expected[:, :2]) < 1e-6
    for picture, start in ((0, 2), (1, 5)):
        changed = videos.clone()
        changed[:, picture] = changed[:, picture].flip(1)  # the order of frames counts too
        moved = (model(ids, changed) != expected).any(-1)[0]
        assert moved.tolist() == [at >= start for at in range(7)]
    visible = model.context(ids, torch.zeros(1, 2, 4, 64)).memory[1].visible[0, 0]
    assert visible[6].tolist() == [False] * 5 + [True] * 4


@pytest.mark.parametrize("beams", [1, 3])
@torch.no_grad()
def test_batches_and_the_cache_change_nothing(beams):
    model = scrambled(vmt.create("flamingo_micro", vocabulary=12, pad_id=2), 0.3)
    prompts, pixels = [[2, 5, 2], [7, 2, 8, 8, 2, 3], [2, 2], [4, 2, 2]], torch.randn(4, 2, 3, 32, 32)
    seen = model.look(pixels.flatten(0, 1)[:, None]).unflatten(0, (4, 2))
    rules = Generation((2,), max_tokens=7, beams=beams)
    written = generate(vmt.optimize(model, "exact"), prompts, rules, extras={"seen": seen})
    for row, (prompt, ids) in enumerate(zip(prompts, written, strict=True)):
        assert generate(model, [prompt], rules, extras={"seen": seen[row, None]}) == [ids]
        logits = model(torch.tensor([prompt + ids]), pixels[row, None])[0, len(prompt) - 1 : -1]
        assert beams > 1 or logits.argmax(1).tolist() == ids


@pytest.fixture(scope="module")
def talker(colour_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("talker")
    torch.manual_seed(0)
    vmt.save(language_model(), folder / "language")
    paths = sorted(write_classes(folder / "d", red=12, green=12, blue=12).glob("*/*"))
    rows = [f"{path};;it is {path.parent.name}\n{path};what colour?;{path.parent.name}" for path in paths]
    (folder / "d/red/3.png").write_bytes(b"broken")
    (folder / "t.csv").write_text("\n".join(["Image;Question;Answer", *rows]))
    flags = f"--data {folder}/t.csv --out {folder}/run --tower {colour_run}/best --language {folder}/language"
    flags += " --epochs 30 --lr 5e-3 --device cpu --set resampler_width=32 cross_heads=2"
    encoded, tokens = [], ViT.tokens
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ViT,
            "tokens",
            lambda self, pixels: encoded.append(int(pixels.flatten(1).any(1).sum())) or tokens(self, pixels),
        )
        captioning.main(flags.split())
        patch.setattr(training, "map_inputs", None)
        captioning.main(flags.split())
    assert sum(encoded) == 35  # each readable picture once, also over two starts
    return folder


def test_it_learns_captions_and_answers_and_its_parts_stay_frozen(talker, cli):
    best = talker / "run/best"
    assert history(talker / "run")[-1]["final_exact"] == 1
    assert torch.equal(vmt.load(best).tokens.weight, vmt.load(talker / "language").tokens.weight)
    done = cli(
        "caption", talker / "d/blue/0.png", talker / "d/red/3.png", talker / "d/red/0.png", "--model", best, "--json"
    )
    assert (done.status, [line.get("text") for line in done.lines]) == (1, ["it is blue", None, "it is red"])
    assert "green" in cli("caption", talker / "d/green/1.png", "--model", best, "--prompt", "what colour?").out
    (scores,) = cli("eval", talker / "t.csv", "--model", best, "--json").lines
    assert (scores["count"], scores["exact"]) == (70, 1)


def test_interleaved_pictures_and_videos(talker, cli):
    captioner = vmt.Captioner(talker / "run/best")
    red, blue = (noise(1, COLOURS[name]) for name in ("red", "blue"))
    assert captioner.write([[red, red, red]]) == "it is red"
    assert captioner.write([red, "it is red", blue, "it is"]).endswith("blue")
    assert len(cli("caption", talker / "d/blue", "--video", "--model", talker / "run/best", "--json").lines) == 1
    with pytest.raises(vmt.VmtError, match="a string is text"):
        captioner.write(["photo.jpg"])


def test_bleu_takes_any_number_of_references():
    right = [["A dog runs on the grass .", "x"], ["two cats sleep on a mat"]]
    assert caption_scores(["a dog runs on the grass", "Two cats sleep on a mat."], right) == pytest.approx(
        {"bleu": 100, "exact": 1}
    )
    assert caption_scores(["two cats sleep on a mat", "a dog runs on the grass"], right)["bleu"] < 20
