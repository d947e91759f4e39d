"""What dmesg, syslog and the journal put before a message: its host, its clock time and the time since boot."""

# ruff: noqa: RUF001  (Cyrillic and Greek letters are meant.)

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from ...placement import host_name, in_utc, moment_at, moment_in

BURST_GAP = timedelta(minutes=10)  # an error that comes again within this is the same incident
NO_YEAR = 2000  # a leap year, so that every day is in it

# journalctl and dmesg name months in the user's language. These are how the names begin.
_MONTH_NAMES = (
    "jan ene gen sty led oca tam ian янв січ ιαν",
    "feb fév fev lut úno şub hel фев лют φεβ",
    "mar mär mrt maa már bře мар бер μαρ μάρ",
    "apr avr abr ápr kwi dub nis huh апр кві απρ",
    "may mai mag mei maj máj kvě tou мая май тра μαΐ μάι",
    "jun juin giu jún cze čen haz kes iun июн чер ιουν ιούν",
    "jul juil lug júl lip čec tem hei iul июл лип ιουλ ιούλ",
    "aug aoû ago agu sie srp ağu elo авг сер αυγ αύγ",
    "sep set sze wrz zář eyl syy сен вер σεπ",
    "oct okt ott out paź říj eki lok окт жов οκτ",
    "nov lis kas marr ноя лис νοε νοέ",
    "dec déc dez dic des gru pro ara jou дек гру δεκ",
)
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_WORDY_TIME = re.compile(
    r"(?<!\w)(?:(?P<name>[^\W\d_]{3,12})\.?|(?P<number>[0-9]{1,2})[月월]) ?(?P<day>[0-9]{1,2}) "
    r"(?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}))?(?:\.[0-9]+)?(?P<year> 20[0-9]{2}\b)?"
)
_CLOCK = re.compile(r"[0-9] [0-9]{2}:[0-9]{2}:[0-9]{2}")
_EPOCH = re.compile(r"([12][0-9]{9})\.[0-9]+ ")
_UPTIME = re.compile(r"\[ ?([0-9]{1,9})\.([0-9]{6})\]|^[0-9]+,[0-9]+,([0-9]{1,15}),[^;]*;")  # or as in /dev/kmsg
_HOST = re.compile(
    r"\S (?!UTC )([A-Za-z0-9][\w.-]*) kernel(?::|\[0\]:| -) "
    r"|^(?!kern(?:el)?\b)([a-z][\w.-]*): (?=\[|20)"  # as pdsh and clush put it before dmesg's lines
)


class Prefix(NamedTuple):
    host: str | None = None
    moment: datetime | None = None
    uptime_ns: int | None = None
    has_unknown_date: bool = False  # it has a date, in a language or an order that is not known here

    @classmethod
    def of(cls, text: str, zone: tzinfo, previous: "Prefix") -> "Prefix":
        host, uptime, moment = _HOST.search(text), _UPTIME.search(text), _moment(text, zone, previous.moment)
        return cls(
            host_name(host[1] or host[2]) if host else None,
            moment,
            int("".join(uptime.groups(""))) * 1000 if uptime else None,
            not moment and bool(_CLOCK.search(text)),
        )

    def counts_from_a_later_boot(self, earlier: "Prefix") -> bool:
        """The time since boot has fallen: the node was restarted, or a second dump was appended."""
        return self.uptime_ns is not None and earlier.uptime_ns is not None and self.uptime_ns < earlier.uptime_ns

    def closely_follows(self, earlier: "Prefix") -> bool:
        if self.counts_from_a_later_boot(earlier):
            return False
        if self.moment and earlier.moment:
            return timedelta(0) <= self.moment - earlier.moment <= BURST_GAP
        return (self.uptime_ns or 0) - (earlier.uptime_ns or 0) <= BURST_GAP.total_seconds() * 1e9

    def can_end(self, earlier: "Prefix") -> bool:
        """A bug report lists the newest boot first, so a later line is not always a later event."""
        if self.moment and earlier.moment:
            return self.moment >= earlier.moment and (self.moment.year == NO_YEAR) == (earlier.moment.year == NO_YEAR)
        return not (self.moment or earlier.moment or self.has_unknown_date or earlier.has_unknown_date)


def _moment(text: str, zone: tzinfo, after: datetime | None) -> datetime | None:
    """A zone's offset depends on the year, so a time with no year stays as the clock showed it."""
    if wordy := _WORDY_TIME.search(text):
        name = (wordy["name"] or "").lower()
        month = _MONTHS.get(name[:4]) or _MONTHS.get(name[:3]) or int(wordy["number"] or 0)
        with suppress(ValueError):
            clock = int(wordy["hour"]), int(wordy["minute"]), int(wordy["second"] or 0)
            shown = datetime(int(wordy["year"] or NO_YEAR), month, int(wordy["day"]), *clock)  # noqa: DTZ001
            return in_utc(shown, zone if wordy["year"] else UTC, after)
    if epoch := _EPOCH.match(text):
        return moment_at(int(epoch[1]) * 10**9)
    return moment_in(text.replace(",", "."), zone, after)
