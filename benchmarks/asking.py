"""Seconds to the first token and to the whole answer about a photo, in vmt and in transformers.

python -m benchmarks.asking PHOTO [--sides vmt fastest transformers bfloat16] [--image-size 2048]

Each side runs in a process of its own, and is asked twice. `transformers` is that library in fp32, and `bfloat16` is
its default for this checkpoint.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import tyro

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTIONS = ("Describe this image in detail.", "What colours does it have? Explain.")
TOKENS = 48
Ask = Callable[[str, Callable[[], None]], str]
"""From a question, and what to call on each new piece, to the answer."""


def ours(photo: Path, mode: str, image_size: int) -> Ask:
    import vmt

    captioner = vmt.Captioner(MODEL, mode, image_size=image_size)
    _ = captioner.model
    return lambda question, tick: "".join(tick() or it for it in captioner.stream_answer(photo, question, TOKENS))


def theirs(photo: Path, dtype: str, image_size: int) -> Ask:
    import transformers
    from PIL import Image

    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=dtype)
    prepare = transformers.AutoProcessor.from_pretrained(MODEL, size={"longest_edge": image_size})

    def ask(question: str, tick: Callable[[], None]) -> str:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        text = prepare.apply_chat_template([turn], add_generation_prompt=True)
        inputs = prepare(text=text, images=[Image.open(photo)], return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=TOKENS, logits_processor=[lambda _, scores: tick() or scores])
        return prepare.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    return ask


def main(
    photo: Path,
    /,
    sides: tuple[str, ...] = ("vmt", "fastest", "transformers", "bfloat16"),
    image_size: int = 2048,
    started: float | None = None,
) -> None:
    if started is None:
        for side in sides:
            flags = ["--sides", side, "--image-size", image_size, "--started", time.time()]
            subprocess.run([sys.executable, "-m", __spec__.name, photo, *map(str, flags)], check=True)
        return
    make, setting = {"vmt": (ours, "balanced"), "fastest": (ours, "fastest"), "transformers": (theirs, "float32")}.get(
        sides[0], (theirs, sides[0])
    )
    ask = make(photo, setting, image_size)
    print(f"{sides[0]}: ready after {time.time() - started:.1f} s")
    for question in QUESTIONS:
        times = [time.time()]
        answer = ask(question, lambda times=times: times.append(time.time()))
        print(f"  first {times[1] - times[0]:.2f} s, all {len(times) - 1} {time.time() - times[0]:.2f} s: {answer!r}")


if __name__ == "__main__":
    tyro.cli(main)
