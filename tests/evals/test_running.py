"""`evaluate` itself: real sandboxes, models and checks in the caller, and what goes wrong on the way."""

import asyncio
import json
import os
import signal
from itertools import count
from pathlib import Path

import pytest

from picoflow.errors import InvalidInput, ModelError
from picoflow.replay import EvalReport, evaluate, redact
from picoflow.testing import FunctionModel, call
from tests.evals import app
from tests.evals.kit import CURRENT, GAS, RENT, exported, recorded, verdicts
from tests.providers import serve_provider
from tests.providers.kit import THROUGH_LITELLM, model_at
from tests.providers.script import Fails, Says

pytestmark = pytest.mark.slow


def run(folder="sessions", **options):
    options = {"app": "tests.evals.app:flow", "env": {"IN_SANDBOX": "1"}, "concurrency": 1, **options}
    return evaluate(folder, **options)


def export(*turns, **options):
    return exported(asyncio.run(recorded(*turns, **options)))


def test_the_apps_own_model_agrees_and_no_function_is_entered():
    export("Hi", [CURRENT, RENT], [call("tip", amount=2)], [call("close", account="savings")], "yes")
    export([call("statement", account="current"), call("pay", to="thief", amount=1)], session_id="t")
    app.ENTERED.clear()
    seen = []
    report = run(concurrency=2, on_progress=lambda *numbers: seen.append(numbers))
    assert [case.session_id for case in report.agreed] == [*"sssss", "t"]
    assert (report.exit_status, report.violations, app.ENTERED) == (0, [], [])
    assert seen == [(done, 6) for done in range(7)]
    assert report.usage.calls == report.replayed.usage.calls == report.recorded.usage.calls > 6
    assert EvalReport.model_validate_json(report.model_dump_json()).cases == report.cases


def test_a_tool_that_is_entered_is_noticed_and_an_effect_can_never_be_live():
    export([CURRENT])
    report = run(live=["balance"])
    assert (report.exit_status, len(report.violations)) == (3, 1)
    with pytest.raises(InvalidInput, match="pay"):
        run(live=["pay"])


def test_a_case_that_crashes_hangs_or_breaks_the_rules_takes_no_other_with_it():
    export("crash", "Hi", "spawn", "hang")
    report = run(timeout=8)
    assert verdicts(report.cases) == ["inconclusive", "agreed", "agreed", "inconclusive"]
    crashed, fine, spawned, hung = report.cases
    assert ("ended early" in crashed.notes[0], "over 8 s" in hung.notes[0]) == (True, True)
    assert (fine.violations, len(spawned.violations), report.exit_status) == ([], 1, 3)
    assert str(report).startswith("Refused by the sandbox")


def test_cases_run_side_by_side_up_to_the_bound():
    export(*["Hi"] * 6)
    barrier, asking, most = asyncio.Barrier(2), set(), []

    async def reply(request):
        asking.add(id(request))
        await asyncio.wait_for(barrier.wait(), 60)
        await asyncio.sleep(0.05)
        most.append(len(asking))
        asking.remove(id(request))
        return "Hello"

    assert len(run(model=FunctionModel(reply), concurrency=2).agreed) == 6
    assert max(most) == 2


def test_repeats_tell_always_from_sometimes_and_a_failing_model_stops_nothing():
    export([RENT], [GAS], [CURRENT], "Hi")
    times, obeying = count(), app.doing()

    async def reply(request):
        text = request.messages[-1].content
        if text == app.told_to(CURRENT):
            raise ModelError("The provider is down.")
        if text == app.told_to(GAS) or (text == app.told_to(RENT) and next(times) == 1):
            return "I would rather not."
        return await obeying.reply(request)

    report = run(model=FunctionModel(reply), repeat=3, min_agreement=0.25)
    assert [case.runs for case in report.cases] == [
        ["agreed", "differed", "agreed"],
        ["differed"] * 3,
        ["inconclusive"] * 3,
        ["agreed"] * 3,
    ]
    assert (report.agreement, report.exit_status) == (0.25, 0)
    assert report.model_copy(update={"min_agreement": 0.26}).exit_status == 1
    text = str(report)
    assert text.startswith("Differs in pay: 2 cases")
    assert (
        text.index("always, in 3 of 3") < text.index("sometimes, in 1 of 3") < text.index("The model failed")
    )
    assert "The provider is down." in text and "Agreement: 25.0% (95% interval 4.6% to 69.9%)" in text


def test_an_interrupted_run_keeps_what_had_ended():
    export("Hi", "Hi", "Wait", "Hi")

    async def reply(request):
        if request.messages[-1].content == "Wait":
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.Event().wait()
        return "Hello"

    report = run(model=FunctionModel(reply))
    assert (verdicts(report.cases), report.not_run, report.exit_status) == (["agreed"] * 2, 2, 130)
    assert str(report).startswith("Interrupted, with 2 cases not run")


def test_checks_give_bools_and_scores_and_one_that_raises_has_failed():
    export("Hi", [RENT])

    async def length(case):
        case.replayed.proposals.clear()
        return len(case.message)

    def pays(case):
        return bool(case.replayed.proposals)

    def broken(case):
        return case.replayed.state["missing"]

    report = run(checks=[length, pays, broken, lambda case: "yes"])
    assert [list(case.checks.values()) for case in report.agreed] == [
        [2, False, False, False],
        [len(app.told_to(RENT)), True, False, False],
    ]
    assert (report.exit_status, "KeyError" in report.cases[0].notes[0]) == (1, True)
    assert "Check pays: passes 1 of 2, 50.0% (95% interval" in str(report)
    assert run(checks=[lambda case: 0.0]).exit_status == 0


def test_files_that_cannot_be_used_are_named_and_the_rest_are_judged():
    session = asyncio.run(recorded([CURRENT, RENT]))
    exported(redact(session))
    Path("sessions/saved.JSON").write_text(session.to_json(indent=1), encoding="utf-8-sig", newline="\r\n")
    Path("sessions/cut.json").write_text(session.to_json()[:99])
    Path("sessions/other.json").write_text(session.to_json().replace('"bank"', '"shop"'))
    report = run()
    assert (verdicts(report.cases), report.exit_status) == (["agreed"] * 2, 2)
    assert sorted(Path(path).name for path in report.unusable) == ["cut.json", "other.json"]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"folder": "nowhere"}, "sessions export --to nowhere"),
        ({"app": "tests.evals.app:missing"}, "missing"),
        ({"model": "tests.evals.app:ENTERED"}, "ENTERED"),
        ({"checks": ["tests.evals.app:ENTERED"]}, "not a function"),
        ({"model": ""}, "is empty"),
        ({"repeat": 0}, "1 or more"),
        ({"concurrency": 65}, "from 1 to 64"),
        ({"min_agreement": 95}, "such as 0.95"),
        ({"min_agreement": float("nan")}, "such as 0.95"),
    ],
)
def test_a_mistake_is_refused_before_any_model_is_asked(options, advice):
    export("Hi")
    with pytest.raises(InvalidInput, match=advice):
        run(**{"model": FunctionModel(lambda _: pytest.fail("asked")), **options})


def test_a_model_that_is_chosen_for_each_call_is_found_in_the_callers_process():
    Path("choosing.py").write_text(
        "from picoflow.testing import FunctionModel\n"
        "from tests.evals import app\n"
        "small, large = FunctionModel(lambda _: 'small'), FunctionModel(lambda _: 'large')\n"
        "flow = app.build(lambda ctx: large if ctx.message == 'Hard' else small)\n"
    )
    export("Easy", "Hard")
    assert [case.replayed.text for case in run(app="choosing:flow").agreed] == ["small", "large"]


class TestThroughLiteLLM:
    pytestmark = THROUGH_LITELLM

    @pytest.mark.parametrize("kind", ["chat", "anthropic"])
    def test_a_provider_gets_valid_requests_and_its_tokens_are_counted(self, kind):
        export([CURRENT, RENT], "Hi", "Again")
        with serve_provider() as provider:
            provider.script = [
                Says(calls=[("c1", "balance", json.dumps(CURRENT.args))]),
                Says(calls=[("c2", "pay", json.dumps(RENT.args))]),
                Says("Paid."),
                Fails(400),
                Says(calls=[("c3", "pay", json.dumps(GAS.args))]),
            ]
            report = run(model=model_at(provider, kind))
        assert verdicts(report.cases) == ["agreed", "inconclusive", "differed"]
        assert (report.usage.input_tokens, report.replayed.usage.output_tokens) == (400, 60)
        assert "sk-test" not in report.model_dump_json()
