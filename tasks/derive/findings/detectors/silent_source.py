"""A configured source that has stopped delivering."""

from types import MappingProxyType

from ..detector import Detector
from ..evidence import Episode, History, Symptom
from ..source_calls import bad_calls, source_name


class SilentSource(Detector):
    kind = "silent_source"
    topic = "source"
    history_inputs = MappingProxyType({"source_runs": None})

    def evidence(self, history: History) -> list[Symptom]:
        return [symptom for symptom in history.once(bad_calls) if symptom.check_name == "silent"]

    def headline(self, episode: Episode) -> str:
        return f"Source {source_name(episode)} has delivered nothing since {episode.last.detail}."

    def action(self, episode: Episode) -> str:
        return "Check that its jobs still write reports there, or take it out of fleet.toml."


DETECTOR = SilentSource()
