import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetprof.tasks.options import MIB, Limits
from fleetprof.tasks.readers import content
from fleetprof.tasks.readers.content import BadReport, Content, refuse_deep_json, zstd
from support.reading import read
from support.reports import summary
from support.shared import FIXTURES

NESTED = st.recursive(st.text('[]{}"\\a'), lambda inner: st.lists(inner) | st.dictionaries(st.text('["\\'), inner))


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth, inner), default=0)


@given(NESTED)
def test_nesting_is_measured_exactly_whatever_the_strings_hold(value):
    data = json.dumps([value]).encode()
    refuse_deep_json(data, Limits(nesting=depth(value) + 1))
    with pytest.raises(BadReport, match="nests deeper"):
        refuse_deep_json(data, Limits(nesting=depth(value)))


@pytest.mark.parametrize(
    ("limit", "value"),
    [("file_bytes", 1000), ("inflated_bytes", 5 * MIB), ("in_memory_bytes", 5 * MIB), ("line_bytes", MIB)],
)
def test_a_file_past_a_limit_is_refused_by_name(limit, value):
    outcome = read(gzip.compress(summary().encode() + b"x" * (6 * MIB)), Limits(**{limit: value}))
    assert (outcome.status, f"limits.{limit}" in outcome.message) == ("failed", True)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_cut_compression_is_never_ok(compress):
    outcome = read(compress(summary().encode())[:-3])
    assert outcome.status in ("partial", "failed")
    assert "cut or damaged" in outcome.message


def test_the_hash_is_of_the_inflated_content():
    assert (
        Content.of(gzip.compress(b"same")).measure() == Content.of(b"same").measure() != Content.of(b"else").measure()
    )


def test_a_log_with_two_tools_output_says_which_was_left():
    outcome = read((FIXTURES / "nccl_tests/two_collectives.log").read_text() + "\n" + summary())
    assert (outcome.status, "also holds nsys_stats" in outcome.message) == ("partial", True)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_file_that_inflates_as_no_report_does_is_refused_long_before_its_end(compress):
    trace = (FIXTURES / "kineto/one_rank.pt.trace.json").read_bytes()
    outcome = read(compress(trace) + compress(b" " * (8 * MIB)) * 1000, Limits(in_memory_bytes=MIB, line_bytes=MIB))
    assert (outcome.status, "inflates over 200-fold" in outcome.message) == ("failed", True)


def test_millions_of_blank_lines_are_refused_and_a_padded_sheet_is_not():
    assert "blank" in read(summary() + "\n" * 2_000_000).message
    assert read(summary() + "\n" * 2**20).status == "ok"


@given(st.text("a…\r\n"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.integers(1, 9))
def test_blocks_are_whole_lines_that_add_up_to_the_text(text, encoding, block_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(content, "_BLOCK_BYTES", block_bytes)
        *whole, last = Content.of(text.encode(encoding)).blocks()
    assert "".join([*whole, last]) == text.replace("\r\n", "\n").replace("\r", "\n")
    assert all(block.endswith("\n") for block in whole)
