"""Installed fonts that have the characters of users' labels."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from vmt.base.console import log


class Font(NamedTuple):
    family: str
    path: str
    characters: set[str]
    """Those of the text that it has."""


def fonts_for(text: str) -> list[Font]:
    """The usual font, then as few others as have the rest of the characters."""
    return _covering("".join(sorted(set(text) - set(" \n"))))


@lru_cache(maxsize=256)
def _covering(characters: str) -> list[Font]:
    from matplotlib import font_manager

    def has(path: str, wanted: set[str]) -> set[str]:
        with suppress(RuntimeError, OSError):  # a font that FreeType cannot open
            font = font_manager.get_font(path)
            return {each for each in wanted if font.scalable and font.get_char_index(ord(each))}
        return set()

    paths = [str(font_manager.findfont("DejaVu Sans"))]
    missing = set(characters) - has(paths[0], set(characters))
    # matplotlib's own list is made once, and lacks fonts that were installed since.
    offers = {path: has(path, missing) for path in sorted(font_manager.findSystemFonts())} if missing else {}
    while missing and any(offer & missing for offer in offers.values()):
        plain = {path: sum(word in path.lower() for word in ("regular", "sans")) for path in offers}
        paths.append(max(offers, key=lambda path: (len(offers[path] & missing), plain[path])))
        missing -= offers[paths[-1]]
        font_manager.fontManager.addfont(paths[-1])
    if missing:
        log.warning(f"no installed font has {''.join(sorted(missing))[:20]}, so they are drawn as boxes; Noto has them")
    return [Font(font_manager.get_font(path).family_name, path, has(path, set(characters))) for path in paths]
