"""`vmt caption` and `vmt ask`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from vmt.apps.commands.common import ModelFlags, pictures_in, print_results, shown_lines, with_progress
from vmt.base.console import log, printable
from vmt.base.errors import UnreadableFile, require
from vmt.data.io.walk import VIDEO_SUFFIXES

if TYPE_CHECKING:
    from vmt.apps.captioning.captioner import Caption, Captioner


def caption(
    paths: list[str],
    /,
    flags: ModelFlags,
    prompt: str = "",
    video: bool = False,
    beams: int | None = None,
    max_tokens: int | None = None,
    image_size: int | None = None,
) -> int:
    """Write about each picture or video. The default model is SmolVLM-256M.

    Args:
        paths: Pictures, folders of them, and video files.
        prompt: An instruction or, for a model without a chat template, a start to continue.
        video: Take the pictures, in order, as the frames of one video.
        beams: The width of a beam search; 1 is greedy. By default, the model's own.
        max_tokens: The most tokens to write for each.
        image_size: The longer side that is cut into tiles. 512 is one tile, and many times faster than the default.
    """
    pictures, files = pictures_in(paths), any(path.lower().endswith(VIDEO_SUFFIXES) for path in paths)
    require(not (video and files), "--video joins pictures into one video; leave it out for a video file")
    captioner = _captioner(flags, image_size)
    from vmt.apps.captioning.captioner import Caption

    if video:
        results: Iterable[Caption] = [Caption(paths[0], captioner.write([list(pictures), prompt], beams, max_tokens))]
    else:
        results = with_progress(captioner.stream(pictures, prompt, beams, max_tokens), paths, "writing")
    return print_results(results, flags.json, {"text": 64}, lambda it: [(it.text,)])


def ask(
    paths: list[str],
    /,
    flags: ModelFlags,
    question: str,
    choices: list[str] | None = None,
    max_tokens: int | None = None,
    image_size: int | None = None,
) -> int:
    """Answer a question about each picture or video. The default model is SmolVLM-256M.

    Args:
        paths: Pictures, folders of them, and video files.
        question: What to ask, in quotes.
        choices: Score these answers, and give the likeliest.
        max_tokens: The most tokens to write for each.
        image_size: The longer side that is cut into tiles. 512 is one tile, and many times faster than the default.
    """
    require(question.strip(), "the question is empty")
    pictures = pictures_in(paths)
    captioner = _captioner(flags, image_size)
    if not (flags.json or choices is not None):
        return _streamed(captioner, pictures, question, max_tokens)
    results = with_progress(captioner.stream(pictures, question, None, max_tokens, choices=choices), paths, "asking")

    def rows(result: "Caption") -> list[tuple[str, str]]:
        return [(f"{score:7.2%}", choice) for choice, score in result.scores.items()]

    return print_results(results, flags.json, {"score": 7, "answer": 36}, rows)


def _captioner(flags: ModelFlags, image_size: int | None) -> "Captioner":
    from vmt.apps.captioning.captioner import DEFAULT_MODEL, Captioner

    return Captioner(flags.model or DEFAULT_MODEL, flags.mode, flags.device, image_size=image_size)


def _streamed(captioner: "Captioner", paths: Iterable[str], question: str, max_tokens: int | None) -> int:
    failed = False
    for path in paths:
        lead, answer = f"{printable(path)}: ", captioner.stream_answer(path, question, max_tokens)
        try:
            while True:
                print(lead + shown_lines(next(answer)), end="", flush=True)
                lead = ""
        except StopIteration as end:
            print(lead, flush=True)
            if not end.value:
                log.warning("the answer reached --max-tokens before its end")
        except UnreadableFile as error:
            log.error(str(error))
            failed = True
    return int(failed)
