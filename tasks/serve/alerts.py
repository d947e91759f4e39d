"""Tells each audience what has changed in its findings since it was last told."""

import hashlib
import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, NamedTuple

from ..dataset.manifest import Told
from ..derive.findings.resolutions import is_graver
from ..digest import digest_of
from ..display import counted, printable
from .listing import Finding, FindingFilter, cost_in_words, is_snoozed

_LISTED = 20
# Any message to these opens an incident, or closes all earlier ones. So they are not told of closures.
_PAGERS = {"pagerduty", "opsgenie", "jira", "pagertree", "splunk", "victorops", "signl4", "spike"}
# Chat services read these as a mention, a link or a tag.
_DEFUSED = str.maketrans({"@": "@\u200b", "<": "\u2039", ">": "\u203a", "]": "]\u200b"})
_SAID = {"opened": "", "worsened": ", now worse", "resumed": ", no longer snoozed"}

Known = Mapping[str, Told | str]  # by id, the open findings that an audience knows of
Event = Literal["opened", "worsened", "resumed", "closed"]


class Change(NamedTuple):
    event: Event
    finding: Finding  # only `finding_id`, `subject` and `headline` for one that turned out not to be a finding


@dataclass(frozen=True)
class Route:
    urls_env: str  # names the environment variable that holds its Apprise URLs
    wanted: FindingFilter = field(default_factory=FindingFilter)


class News(NamedTuple):
    changes: list[Change]
    known: dict[str, Told | str]  # once they have been told


def news_since(known: Known, findings: Sequence[Finding], is_wanted: Callable[[Finding], bool], today: date) -> News:
    """An episode that was over, or stale, before anyone was told is no news."""
    by_id = {finding["finding_id"]: finding for finding in findings}
    before = {finding_id: _in_full(told) for finding_id, told in known.items()}
    # Older evidence gives an episode an earlier start, and so another id.
    renamed = {(told.topic, told.subject, told.cluster): key for key, told in before.items() if key not in by_id}
    changes, now = [], dict[str, Told | str]()
    for finding in (finding for finding in findings if finding["is_open"]):
        about = finding["topic"], finding["subject"], finding["cluster"]
        told = before.pop(renamed.pop(about, None) or finding["finding_id"], None)
        state = Told(*about, finding["severity"], finding["faults"], is_snoozed(finding, today))
        if state.is_snoozed:
            now |= {finding["finding_id"]: state} if told or is_wanted(finding) else {}
        elif is_wanted(finding) and (told or not finding["is_stale"]):
            now[finding["finding_id"]] = state
            changes += [Change(event, finding)] if (event := _event(told, finding)) else []
        elif told:
            now[finding["finding_id"]] = told
    for finding_id, told in before.items():
        headline = f"The {told.topic} finding on {told.subject} no longer holds."
        gone = {"finding_id": finding_id, "subject": told.subject, "headline": headline}
        changes.append(Change("closed", by_id.get(finding_id, gone)))
    return News(changes, now)


def _in_full(told: Told | str) -> Told:
    """Format 2 first kept only a finding's topic and subject."""
    if isinstance(told, Told):
        return told
    topic, _, subject = told.partition(" ")
    return Told(topic, subject)


def _event(told: Told | None, finding: Finding) -> Event | None:
    if told is None:
        return "opened"
    if is_graver(finding, told.severity, told.faults):
        return "worsened"
    return "resumed" if told.is_snoozed else None


@dataclass
class Alerter:
    findings: Sequence[Finding]
    is_timely: Callable[[Finding], bool]  # whether this call may announce it
    report_url: str | None
    today: date
    warn: Callable[[str], None]

    def send(self, routes: Sequence[Route], announced: Mapping[str, Known]) -> dict[str, Known]:
        """Returns what each audience now knows. What could not be delivered is sent next time."""
        import apprise

        logging.getLogger("apprise").disabled = True  # Its lines can quote a URL, which is a secret.
        now = dict(announced)
        for url, its_routes in self._routes_by_url(routes).items():
            receiver: Any = apprise.Apprise.instantiate(url)
            if receiver is None:
                variable = its_routes[0].urls_env
                self.warn(f"The environment variable {variable} holds something that is not an Apprise URL.")
                continue
            # Format 2 first named an audience by its masked URL, which two can share.
            masked = f"alerts {digest_of(receiver.url(privacy=True).partition('?')[0])}"
            known = announced.get(audience := _audience(url), announced.get(masked, {}))
            now.pop(masked, None)
            now[audience] = self._tell(receiver, url, its_routes, known)
        return now

    def _routes_by_url(self, routes: Sequence[Route]) -> dict[str, list[Route]]:
        from apprise.utils.parse import parse_urls

        by_url = defaultdict(list)
        for route in routes:
            if not (urls := parse_urls(os.environ.get(route.urls_env, ""))):  # type: ignore[no-untyped-call]
                self.warn(f"The environment variable {route.urls_env} is empty, so it gets no alerts.")
            for url in urls:
                by_url[url].append(route)
        return by_url

    def _tell(self, receiver: Any, url: str, routes: Sequence[Route], known: Known) -> Known:
        def is_wanted(finding: Finding) -> bool:
            return self.is_timely(finding) and any(route.wanted.accepts(finding) for route in routes)

        changes, now = news_since(known, self.findings, is_wanted, self.today)
        if url.partition(":")[0].lower() in _PAGERS:
            changes = [change for change in changes if change.event != "closed"]
        changes.sort(key=lambda change: ("failure", "warning", "success").index(_level(change)))
        failed = [some for some, text in self._messages(changes, receiver) if not self._delivered(receiver, some, text)]
        for finding_id in (change.finding["finding_id"] for some in failed for change in some):
            now.pop(finding_id, None)
            now |= {finding_id: known[finding_id]} if finding_id in known else {}
        if failed:
            where = f"a {url.partition(':')[0]} receiver of {routes[0].urls_env}"
            self.warn(f"An alert to {where} could not be delivered. The next run sends it again.")
        return now

    def _messages(self, changes: Sequence[Change], receiver: Any) -> Iterator[tuple[Sequence[Change], str]]:
        """As few as the service's limit allows, split between findings."""
        parts = [([change], self._line(change)) for change in changes[:_LISTED]]
        if rest := list(changes[_LISTED:]):
            parts.append((rest, f"And {len(rest):,} more: see `fleetprof findings`."))
        room = receiver.body_maxlen - len(_title(changes)) - 2  # Some services count the title as part of the body.
        some, text = list[Change](), ""
        for more, line in parts:
            if some and len(text) + 1 + len(line) > room:
                yield some, text
                some, text = [], ""
            some, text = some + more, f"{text}\n{line}".lstrip()
        if some:
            yield some, text

    def _delivered(self, receiver: Any, changes: Sequence[Change], text: str) -> bool:
        import apprise
        from apprise.plugins.custom_json import NotifyJSON

        receiver.overflow_mode = apprise.OverflowMode.SPLIT  # for one finding that is longer than the limit
        if isinstance(receiver, NotifyJSON):
            fields = [{"event": event, **finding, "url": self._link(finding)} for event, finding in changes]
            receiver.payload_extras["findings"] = json.loads(json.dumps(fields, default=str))
        try:
            return bool(apprise.Apprise(receiver).notify(text, _title(changes), _level(changes[0]), "text"))
        except Exception:  # A service's own fault must not fail the ingestion.
            return False

    def _line(self, change: Change) -> str:
        event, finding = change
        words = [f"Closed: {finding['headline']}"]
        if event != "closed":
            where = f" in {finding['cluster']}" if finding["cluster"] else ""
            state = f"{finding['severity'].capitalize()}{where}{_SAID[event]}"
            words = [
                f"{state}: {finding['headline']}",
                cost_in_words(finding),
                finding["action"],
                finding["note"] or "",
            ]
        text = re.sub(" +", " ", printable(" ".join([*words, f"({finding['finding_id']})"]))).translate(_DEFUSED)
        return " ".join(filter(None, [text, self._link(finding)]))

    def _link(self, finding: Finding) -> str | None:
        return f"{self.report_url}#finding/{finding['finding_id']}" if self.report_url and "kind" in finding else None


def _audience(url: str) -> str:
    """The manifest keeps this, so the hash is slow enough to protect a password in the URL."""
    return f"receiver {hashlib.pbkdf2_hmac('sha256', url.encode(errors='replace'), b'fleetprof', 100_000).hex()[:20]}"


def _level(change: Change) -> str:
    """Apprise's, which services show as a colour or a priority."""
    if change.event == "closed":
        return "success"
    return "failure" if change.finding["severity"] == "act" else "warning"


def _title(changes: Sequence[Change]) -> str:
    closed = sum(change.event == "closed" for change in changes)
    return f"fleetprof: {counted(len(changes) - closed, 'finding')} opened or worse, {closed:,} closed"
