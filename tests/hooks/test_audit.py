import json

import pytest

from kakehi import hooks as at
from kakehi.hooks import AuditLog, AuditSettings, Hooks, Redactor, Turn
from kakehi.pipeline import Context, KakehiError, ToolCall, ToolResult, Usage
from tests.hooks.keys import KEY, leaks

WORDS = f"private\n\ud800 {KEY}"
CALL = ToolCall("1", "search", {"query": WORDS})
POINTS = {
    "received": at.Received(WORDS, turn=Turn("1", user="ann")),
    "command": at.Command(KEY, WORDS),
    "before_generation": at.BeforeGeneration(Context(WORDS)),
    "after_generation": at.AfterGeneration("stop"),
    "spent": at.Spent("api", "m", Usage(1, 2)),
    "before_tool": at.BeforeTool(CALL),
    "after_tool": at.AfterTool(CALL, ToolResult("1", "search", WORDS)),
    "whole_answer": at.WholeAnswer(WORDS),
    "blocked": at.Blocked(at.BeforeTool(CALL), "careful", WORDS),
    "delivered": at.Delivered("done", WORDS),
    "reset": at.Reset(),
}


async def audited(path, **options):
    hooks = Hooks()
    hooks.filter(Redactor())
    AuditLog(AuditSettings(path, **options)).install(hooks)
    async with hooks.open():
        for point in POINTS.values():
            hooks.notify(point)
    return {line["point"]: line for line in map(json.loads, path.read_text().splitlines())}


async def test_every_point_is_a_line_without_its_text(tmp_path):
    lines = await audited(path := tmp_path / "logs" / "audit.jsonl")
    assert list(lines) == ["startup", *POINTS, "shutdown"]
    assert lines["received"]["turn"] == {"id": "1", "user": "ann"}
    assert {"at": "before_tool", "hook": "careful"}.items() < lines["blocked"].items()
    assert "private" not in str(lines)
    assert not leaks(lines)
    assert path.stat().st_mode & 0o777 == 0o600


async def test_text_that_is_asked_for_is_filtered(tmp_path):
    lines = await audited(tmp_path / "audit.jsonl", text=True)
    assert lines["before_tool"]["arguments"] == {"query": "private\n\ud800 [hidden]"}
    assert not leaks(lines)


def test_a_log_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    with pytest.raises(KakehiError, match="Cannot write the audit log"):
        AuditLog(AuditSettings(tmp_path))
