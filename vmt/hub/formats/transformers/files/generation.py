"""generation_config.json."""

from vmt.base.card import Generation
from vmt.hub.formats.layout import Settings, Unsupported, expect
from vmt.hub.source import Checkpoint
from vmt.models.base import Model

_SEARCH = {
    "forced_bos_token_id": "forced_first_id",
    "forced_eos_token_id": "forced_last_id",
    "min_new_tokens": "min_tokens",
    "max_new_tokens": "max_tokens",
    "num_beams": "beams",
    "no_repeat_ngram_size": "no_repeat",
    "repetition_penalty": "repetition_penalty",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
}
_UNSET = (
    *("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "sequence_bias", "forced_decoder_ids", "max_time"),
    *("stop_strings", "exponential_decay_length_penalty", "watermarking_config", "token_healing", "penalty_alpha"),
    *("dola_layers", "constraints", "force_words_ids", "encoder_no_repeat_ngram_size"),
)
_UNSET_IN_SAMPLING = ("min_p", "top_h", "epsilon_cutoff", "eta_cutoff")
_AT_ONE = ("num_beam_groups", "encoder_repetition_penalty", "guidance_scale")


def read_generation(checkpoint: Checkpoint, model: Model) -> Generation:
    """The keys that it does not name only concern speed, caches, or what else their `generate` returns."""
    given, own = checkpoint.json("config.json"), checkpoint.json_or_empty("generation_config.json")
    given = (given.get("text_config") or {}) | given
    if own:  # it replaces the others
        given = {name: given.get(name) for name in ("bos_token_id", "eos_token_id")} | own
    settings = {name: value for name, value in given.items() if value is not None}
    samples, beams = settings.get("do_sample"), settings.get("num_beams", 1)
    for name in (*_UNSET, *_UNSET_IN_SAMPLING * bool(samples), *["renormalize_logits", "do_sample"] * (beams > 1)):
        if settings.get(name):
            raise Unsupported(f"{name}={settings[name]!r}" + f" with num_beams={beams}" * (name == "do_sample"))
    expect(settings, **dict.fromkeys((*_AT_ONE, *["typical_p"] * bool(samples)), 1))
    shortest, longest = settings.get("min_length", 0), settings.get("max_length", 20)  # 20 means unset
    if (start := getattr(model.config, "start_id", None)) is None:
        search = {"min_length": shortest, "max_length": None if longest == 20 else longest}
    else:  # their lengths count a decoder's start token
        expect(settings, decoder_start_token_id=start)
        search = {"min_tokens": max(shortest - 1, 0), "max_tokens": None if longest == 20 else longest - 1}
    search |= {ours: settings[theirs] for theirs, ours in _SEARCH.items() if theirs in settings}
    if isinstance(search.get("forced_last_id"), list):
        raise Unsupported(f"forced_eos_token_id={search['forced_last_id']}")
    if samples:
        search["sampling"] = (
            settings.get("temperature", 1.0),
            settings.get("top_k", 50) or None,
            settings.get("top_p", 1.0),
        )
    ends = settings.get("eos_token_id", [])
    return Generation(tuple(ends) if isinstance(ends, list) else (ends,), settings.get("bos_token_id"), **search)


def search_settings(rules: Generation) -> Settings:
    settings = {theirs: getattr(rules, ours) for theirs, ours in _SEARCH.items()}
    settings |= {name: value for name in ("min_length", "max_length") if (value := getattr(rules, name))}
    if rules.sampling:
        temperature, top_k, top_p = rules.sampling
        settings |= {"do_sample": True, "temperature": temperature, "top_k": top_k or 0, "top_p": top_p}
    return settings
