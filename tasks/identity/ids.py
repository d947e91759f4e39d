"""Tells the parts of a name that change between submissions from those that say what the job is."""

import re
from functools import lru_cache

from ..dates import without_stamps

SEPARATORS = "-_. ="
SUFFIX_LETTER = "[bcdfghj-np-tv-xz2-9]"  # Kubernetes draws its random suffixes from these

# A number after one of these is a choice or an owner, however long it is.
_KEYS = (
    "seq|seqlen|len|length|ctx|context|[gm]?bs|batch|tokens|dim|hidden|size|vocab|layers?|[io]sl|seed|lr|[tpdecs]p"
    "|gpus|nodes|experts|trial|project|proj|users?|uid|home|account|team"
)
_TERMS = "gpt|[fh]sdp|ddp|zero|dlrm|dcn|[nr]ccl|v?llm|sft|sd|x+l|t5|(?:mx|nv)?fp|bf|tf|int|v|g?[abhl](?=[1-3]00)|mi"
_SETTING = re.compile(rf"(?:(?:{_KEYS}|{_TERMS})(?:\d+[a-z]?)?|[1-9]\d{{0,3}}[xebmk]\d{{0,5}}|x\d+|w\d+a\d+|a\d+b)+")
_KEY = re.compile(_KEYS)
_COUNTERS = "global_step|iteration|iter|step|epoch|checkpoint|ckpt|version|attempt|restart|retry"
_COUNTER = re.compile(rf"(?<![A-Za-z])(?:{_COUNTERS})[-_=]?\d+(?:-\d{{1,7}})?(?![A-Za-z0-9])", re.IGNORECASE)
_FIXES_NUMBER = re.compile(rf"(?:{_KEYS}|{_COUNTERS})\d*")
_LONG_HASH = r"(?=\d*[a-f])[0-9a-f]{10,}"
_UUID_OR_HASH = re.compile(
    rf"[0-9a-f]{{8}}(?:[-_][0-9a-f]{{4}}){{3}}[-_][0-9a-f]{{12}}|(?<![a-z0-9]){_LONG_HASH}(?![a-z0-9])", re.IGNORECASE
)
_SCHEDULER_WORDS = "job|jobid|slurm|inspector"
_ID_WORDS = f"{_SCHEDULER_WORDS}|run|id|pid"
_SCHEDULER_ID = re.compile(
    rf"(?<![A-Za-z0-9])(?:(?P<word>{_SCHEDULER_WORDS})[-_=.]?|(?<=\.)[oe]|(?P<before>[A-Za-z]+)[-_=.])?"
    r"(?P<id>[1-9]\d{2,11})(?P<task>_\d{1,4})?(?![A-Za-z0-9])",
    re.IGNORECASE,
)
# Short ids that only their place gives away: a pod's job, vLLM's instance, wandb's run, Ray's and torchrun's attempt.
_ID_BY_PLACE = re.compile(
    rf"(?<=-){SUFFIX_LETTER}{{5}}(?=-(?:worker|master|launcher|head)\b)|(?<=/)[0-9a-f]{{5}}(?=-rank-\d)"
    r"|(?<=run-\d{8}_\d{6}-)[a-z0-9]{8}\b|(?<=_)[0-9a-f]{5}(?=_0\d{4}[_/])|(?<=/none_)\w{8}(?=/)"
)


def job_of(run_name: str, uri: str = "") -> str:
    """The name less dates, times, scheduler ids, hashes and counters. `uri` is of one of the run's files."""
    return _job_of(
        run_name, frozenset(word for word in _ID_BY_PLACE.findall(uri) if len(word) > 5 or not is_setting(word))
    )


@lru_cache(maxsize=4096)
def _job_of(run_name: str, known_ids: frozenset[str]) -> str:
    text = re.sub(r"(?<![^/])(?:date|run_date|dt)=", "", run_name)
    for known in known_ids:
        text = re.sub(rf"(?<![A-Za-z0-9]){known}(?![A-Za-z0-9])", "", text)
    pieces = re.split(r"([A-Za-z0-9]+)", _COUNTER.sub("", without_stamps(_UUID_OR_HASH.sub("", text))))
    kept = [
        "" if index % 2 and _is_id(piece, pieces[index - 2] if index > 1 else "", _is_alone(pieces, index)) else piece
        for index, piece in enumerate(pieces)
    ]
    job = tidied_path("".join(kept))
    return job if job.strip("/") else run_name


def scheduler_ids_in(name: str, is_bare_enough: bool) -> tuple[str, ...]:
    """As `4812345`, or `4812345_7` for a task of an array. A bare one has no word such as `job` before it."""
    ids = []
    for found in _SCHEDULER_ID.finditer(_COUNTER.sub("", without_stamps(_UUID_OR_HASH.sub("", name)))):
        before = (found["before"] or "").lower()
        is_bare = is_bare_enough and len(found["id"]) > 4 and before != "pid" and _is_id(found["id"], before, False)
        if found["word"] or is_bare:
            ids.append(found["id"] + (found["task"] or ""))
    return tuple(ids)


def is_setting(word: str) -> bool:
    """As `70b`, `seq8192`, `tp2pp4` or `mxfp8`."""
    return len(word) <= 20 and not word.isdigit() and bool(_SETTING.fullmatch(word.lower()))


def fixes_number(word: str) -> bool:
    """Whether a number in or after this word is the same for all ranks of a run."""
    return bool(_FIXES_NUMBER.fullmatch(word.lower()))


def is_random(word: str) -> bool:
    turns = len(re.findall(r"\d+|\D+", word)) - 1
    # As in `l24h16d64`: sizes are round, and chance seldom is.
    is_sizes = re.fullmatch(r"(?:[a-z]+\d+)+", word) and all(
        int(number) < 3 or not int(number) % 4 for number in re.findall(r"\d{1,9}", word)
    )
    if re.fullmatch(_LONG_HASH, word):
        return True
    if word.isdigit() or is_setting(word) or (is_sizes and turns > 1):
        return False
    if re.fullmatch(r"[0-9a-fA-F]{7,}", word):
        return turns > 1
    if re.fullmatch(f"{SUFFIX_LETTER}{{5}}|{SUFFIX_LETTER}{{8,10}}", word):
        return not re.fullmatch(r"[a-z]{1,3}\d+|\d{2,}[a-z]+", word)
    has_word = any(re.search("[aeiou]", letters) for letters in re.findall(r"[a-z]{4,}", word.lower()))
    return len(word) >= 6 and turns >= 4 and not has_word


def tidied(name: str) -> str:
    """Closes the gaps that removed tokens leave."""
    return re.sub(r"([-_. ])[-_. ]+", r"\1", name).strip(SEPARATORS)


def tidied_path(path: str) -> str:
    return "/" * path.startswith("/") + "/".join(filter(None, map(tidied, path.split("/"))))


def _is_alone(pieces: list[str], index: int) -> bool:
    """Whether the word is all of a folder's or a file's name."""
    return pieces[index - 1].endswith("/") and pieces[index + 1][:1] in ("", "/")


def _is_id(word: str, previous: str, is_alone: bool) -> bool:
    if _KEY.fullmatch(previous.lower()):
        return False
    if not word.isdigit():
        return is_random(word) or bool(re.fullmatch(rf"(?:{_ID_WORDS})\d{{3,}}|[jo]\d{{6,}}", word.lower()))
    if re.fullmatch(_ID_WORDS, previous.lower()):
        return len(word) >= 3
    number = int(word[:30])
    if len(word) == 4:
        return is_alone and bool(number % 64 and number % 100)
    return len(word) > 4 and not word.startswith("00") and bool(number % 1024 and number % 10_000)
