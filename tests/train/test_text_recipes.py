import json

import pytest
import sacrebleu
import torch
from PIL import Image

import vmt
from recipes import language_model, text_classification, translation
from tests.helpers import history
from vmt.data.formats.corpora import find_parallel
from vmt.data.sources.texts import TextWindows
from vmt.data.text import paragraphs, train_tokenizer
from vmt.data.text_samples import number_pairs, python_reference
from vmt.data.word_vectors import start_from_vectors
from vmt.infer.generation import Sampling
from vmt.tasks.text.translation import read_corpus, translation_task
from vmt.train.optimizers import lr_factor

SMALL = "--workers 0 --set width=64 depth=2"


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    folder, pairs = tmp_path_factory.mktemp("numbers"), number_pairs(2100)
    for side, lines in (("en", list(pairs.sources)), ("de", list(pairs.targets))):
        (folder / f"train.{side}").write_text("\n".join(lines[:2000]))
        (folder / f"test.{side}").write_text("\n".join(lines[2000:]))
    translation.main(f"--data {folder} --out {folder}/run --epochs 7 --dropout 0 {SMALL}".split())
    return folder


def test_translation_learns_and_reports_what_sacrebleu_says(translator, cli):
    report = json.loads((translator / "run/bleu.json").read_text())["test"]["lowercased"]
    written = cli("generate", "--input", translator / "test.en", "--model", translator / "run/best").out.splitlines()
    expected = sacrebleu.corpus_bleu(written, [(translator / "test.de").read_text().split("\n")], lowercase=True)
    assert report["score"] == pytest.approx(expected.score)
    assert report["score"] > 70
    assert "case:lc" in report["signature"]


def test_generate_keeps_lines_aligned_and_reports_long_input(translator, cli, tmp_path):
    (tmp_path / "in.txt").write_text("one, two\n\n" + "nine, " * 400 + "\nten, six\n")
    done = cli("generate", "--input", tmp_path / "in.txt", "--model", translator / "run/best", "--json")
    assert done.status == 1
    assert [bool(line.get("text")) for line in done.lines] == [True, False, False, True]
    assert "the model takes 256" in done.lines[2]["error"]
    streamed = cli("generate", "ten, six", "--stream", "--model", translator / "run/best").out
    assert streamed == vmt.Generator(translator / "run/best")("ten, six", beams=1)[0] + "\n"


def test_attention_of_text(translator, cli, tmp_path):
    done = cli("attention", "one, two", "--model", translator / "run/best", "--out", tmp_path / "a.png", "--json")
    assert [line["view"].partition(",")[0] for line in done.lines] == ["encoder", "decoder", "cross-attention"]
    for line in done.lines:
        assert torch.tensor(line["heat"]).shape == (len(line["queries"]), len(line["keys"]))
        assert torch.allclose(torch.tensor(line["heat"]).sum(1), torch.tensor(1.0))
    Image.open(tmp_path / "a.png").verify()


def test_batches_hold_a_number_of_tokens_and_the_papers_optimizer_is_offered(translator):
    flags = f"--data {translator} --paper --batch-size 300 {SMALL}".split()
    config = translation.RECIPE.parse(flags)
    corpus = read_corpus(config)
    config = translation.RECIPE.settings(config, samples=len(corpus.train))
    assert (config.optimizer, config.betas, config.eps) == ("adamw", (0.9, 0.98), 1e-9)
    for step in (1, 4000, 90_000):
        published = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert config.lr * lr_factor(step - 1, 10**5, config.warmup, config.schedule) == pytest.approx(published)
    _, data = translation_task(corpus, config)
    batches = list(data.training(0, 0, data.steps_per_epoch, 0))
    assert max(max(batch["source"].numel(), batch["target"].numel()) for batch in batches) <= 300
    assert sorted(torch.cat([batch["index"] for batch in batches]).tolist()) == list(range(len(corpus.train)))


def test_parallel_lines_stay_paired(tmp_path, caplog):
    (tmp_path / "train.en").write_bytes("a\tb\r\nc\u2028d\r\n\r\ne\r\n\r\n".encode("utf-8-sig"))
    (tmp_path / "train.de").write_text("1\n2\n3\n4")
    pairs = find_parallel(tmp_path, "en", "de")["train"]
    assert list(zip(pairs.sources, pairs.targets, strict=True)) == [("a\tb", "1"), ("c\u2028d", "2"), ("e", "4")]
    assert "one side is empty: line 3" in caplog.text
    (tmp_path / "train.de").write_text("1\n2\n3")
    with pytest.raises(vmt.VmtError, match="has 4 lines, but .* has 3"):
        find_parallel(tmp_path, "en", "de")


@pytest.mark.parametrize("width", [2, 8])
def test_embeddings_start_from_glove(width, tmp_path):
    tokenizer = train_tokenizer(["Cat kitten truck"] * 2, 300)
    (tmp_path / "v.txt").write_text("4 3\ncat 1 0.1 0\nkitten 1 0 0.1\ntruck -1 2 2\nunused 0 0 0\n")
    table = torch.randn(tokenizer.size, width)
    before, rows = table.clone(), tokenizer.encode(["Cat kitten truck"], wrapped=False)[0]
    start_from_vectors(table, tokenizer, tmp_path / "v.txt")
    assert (table != before).any(1).nonzero()[:, 0].tolist() == sorted(rows)
    cat, kitten, truck = table[rows, :3]
    assert (cat - kitten).norm() < (cat - truck).norm() / 5


def test_a_long_text_is_tokenized_whole_and_each_token_is_scored_once():
    text = python_reference()[:30_000]
    tokenizer = train_tokenizer(paragraphs(text), 600, "none")
    tokens = [token for part in tokenizer.encode_all(paragraphs(text)) for token in part]
    assert tokens == tokenizer.encode([text])[0]
    source = TextWindows(torch.tensor(tokens), 100, training=False)
    targets = torch.cat([batch["targets"] for batch in vmt.data.batches.Data(source, source, 7).validation(7, 0)])
    assert targets[targets >= 0].tolist() == tokens[1:]


@pytest.fixture(scope="module")
def rhyme(tmp_path_factory):
    path = tmp_path_factory.mktemp("rhyme") / "rhyme.txt"
    path.write_text("one fine day in the middle of the night, two old cats got up to fight.\n" * 400)
    return path


@pytest.mark.parametrize("kernel", ["fused", "longformer", "bigbird", "transformer_xl", "performer"])
def test_a_causal_model_learns_a_text_with_each_kernel(kernel, rhyme, tmp_path):
    flags = f"--epochs 3 --length 32 --batch-size 4 --lr 8e-3 {SMALL} kernel={kernel} span=8"
    language_model.main(f"--data {rhyme} --out {tmp_path} {flags}".split())
    assert min(line.get("val_bits_per_character", 9) for line in history(tmp_path)) < 0.2
    generator = vmt.Generator(tmp_path / "best")
    assert generator(["one fine day in the", "two old"], max_tokens=4) == [" middle of the night", " cats got up to"]
    hot = [generator(["one", "two old"], max_tokens=20, temperature=3, seed=seed) for seed in (1, 1, 2)]
    assert hot[0] == hot[1] != hot[2]
    assert hot[0][:1] == generator(["one"], max_tokens=20, temperature=3, seed=1)


@pytest.mark.parametrize("kernel", ["fused", "linformer"])
def test_a_masked_model_learns_and_then_classifies(kernel, rhyme, cli, tmp_path):
    flags = f"--masked --epochs 4 --length 32 --batch-size 8 {SMALL} kernel={kernel} span=8"
    language_model.main(f"--data {rhyme} --out {tmp_path}/lm {flags}".split())
    losses = [line["val_loss"] for line in history(tmp_path / "lm") if "val_loss" in line]
    assert losses[-1] < min(losses[0], 3)
    rows = [f"{word} {number};{label}" for number in range(30) for word, label in (("day", "light"), ("night", "dark"))]
    (tmp_path / "t.csv").write_text("\n".join(["Text;Label", *rows]))
    text_classification.main(f"--data {tmp_path}/t.csv --init {tmp_path}/lm/best --out {tmp_path}/c --lr 3e-3".split())
    done = cli("classify", "night 5", "day " * 50, "day 7", "--model", tmp_path / "c/best", "--json")
    assert [line.get("labels", [{}])[0].get("label") for line in done.lines] == ["dark", None, "light"]
    assert (done.status, done.lines[0]["input"]) == (1, "night 5")
    assert cli("eval", tmp_path / "t.csv", "--model", tmp_path / "c/best", "--json").lines[0]["top1"] > 0.9


def test_the_sample_of_text_classification(tmp_path):
    text_classification.main(["--out", str(tmp_path)])
    assert max(line.get("val_top1", 0) for line in history(tmp_path)) > 0.98


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.1, 0.5, 0, 0.4]),
        (Sampling(temperature=0.5), [1 / 42, 25 / 42, 0, 16 / 42]),
        (Sampling(top_k=2), [0, 5 / 9, 0, 4 / 9]),
        (Sampling(top_p=0.6), [0, 5 / 9, 0, 4 / 9]),
        (Sampling(top_p=0.3), [0, 1, 0, 0]),
    ],
)
def test_sampling_draws_the_right_shares(sampling, expected):
    logits = torch.tensor([0.1, 0.5, 0, 0.4]).log().expand(1000, -1)
    drawn = sampling.draw(logits, torch.arange(1000.0)[:, None] / 1000)
    assert (drawn.bincount(minlength=4) / 1000).tolist() == pytest.approx(expected, abs=0.002)
