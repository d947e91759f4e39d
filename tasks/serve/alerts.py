"""Tells each audience of the findings that opened or closed since it was last told."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..digest import digest_of
from ..display import counted, printable
from .listing import Finding, cost_in_words

_LISTED = 20
# Chat services read these as a mention, a link or a tag.
_DEFUSED = str.maketrans({"@": "@\u200b", "<": "\u2039", ">": "\u203a", "]": "]\u200b"})

Told = dict[str, str]  # the open findings that an audience knows of: by id, their topic and subject


class Change(NamedTuple):
    has_opened: bool
    finding: Finding  # only `finding_id`, `subject` and `headline` for one that turned out not to be a finding


def open_among(findings: Sequence[Finding]) -> Told:
    return {own["finding_id"]: f"{own['topic']} {own['subject']}" for own in findings if own["is_open"]}


def changes_since(told: Told, findings: Sequence[Finding]) -> list[Change]:
    """An episode that was over before anyone was told is no news."""
    by_id, now = {own["finding_id"]: own for own in findings}, open_among(findings)
    # Older evidence gives an episode an earlier start, and so another id.
    renamed = {about for finding_id, about in told.items() if finding_id not in by_id} & set(now.values())
    changes = [Change(True, by_id[own]) for own, about in now.items() if own not in told and about not in renamed]
    for finding_id, about in told.items():
        if finding_id not in now and about not in renamed:
            topic, _, subject = about.partition(" ")
            gone = {
                "finding_id": finding_id,
                "subject": subject,
                "headline": f"The {topic} finding on {subject} no longer holds.",
            }
            changes.append(Change(False, by_id.get(finding_id, gone)))
    return changes


def send_alerts(
    urls_env: str, told: Mapping[str, Told], findings: Sequence[Finding], warn: Callable[[str], None]
) -> dict[str, Told]:
    """Returns what each receiver now knows. One that could not be reached is told next time."""
    import apprise

    logging.getLogger("apprise").disabled = True  # Its lines can quote a URL, which is a secret.
    urls, receivers = os.environ.get(urls_env, "").strip(), apprise.Apprise()
    if not urls or not receivers.add(urls):
        warn(f"The environment variable {urls_env} is empty, or holds something that is not an Apprise URL.")
    now: dict[str, Told] = {}
    listed: list[Any] = list(receivers)
    for position, receiver in enumerate(listed, 1):
        audience = f"alerts {digest_of(receiver.url(privacy=True).partition('?')[0])}"
        changes = changes_since(told.get(audience, {}), findings)
        if not changes or _delivered(receiver, changes):
            now[audience] = open_among(findings)
        else:
            warn(f"The alert to receiver {position} of {urls_env} could not be delivered. The next run sends it again.")
    return now


def _delivered(receiver: Any, changes: Sequence[Change]) -> bool:
    import apprise

    opened = sum(change.has_opened for change in changes)
    title = f"fleetprof: {counted(opened, 'finding')} opened, {len(changes) - opened:,} closed"
    lines = [_line(change) for change in changes[:_LISTED]]
    lines += [f"And {len(changes) - _LISTED:,} more: see `fleetprof findings`."] * (len(changes) > _LISTED)
    try:
        return bool(
            apprise.Apprise(receiver).notify("\n".join(lines), title, "warning" if opened else "success", "text")
        )
    except Exception:  # A service's own fault must not fail the ingestion.
        return False


def _line(change: Change) -> str:
    finding = change.finding
    words = [f"Closed: {finding['headline']}"]
    if change.has_opened:
        words = [
            f"{finding['severity'].capitalize()}: {finding['headline']}",
            cost_in_words(finding),
            finding["action"],
        ]
    return re.sub(" +", " ", printable(" ".join([*words, f"({finding['finding_id']})"]))).translate(_DEFUSED)
