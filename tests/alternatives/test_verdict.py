"""When an alternative disagrees with the main analysis, and what is said and shared of it."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from pipeline.analyses import alternatives, performance, risk_update, thresholds
from pipeline.analyses.base import Results
from pipeline.analyses.samples import Samples
from pipeline.report.blocks import Finding
from pipeline.study.load import parse_study
from pipeline.tables.collection import Tables

STUDY = """
name = "test"
title = "Test"
kind = "prediction"
definition.index = { event = "discharge", take = "every" }
definition.outcome = { name = "y", events = ["admission"], within = "30d", follow_up = "last_contact" }
model = { name = "Model", format = "formula", score = "age", thresholds = [1] }
analysis.resamples = 100
analysis.expected_auroc = 0.75
"""
OTHER_PATIENTS, OTHER_FOLLOW_UP = "definition.start = 2020-01-01", 'mapping.outcomes = "all"'


def cohort(size, seed=0, slope=1.0):
    """A score whose true AUROC is about 0.75."""
    random = np.random.default_rng(seed)
    score = random.normal(size=size)
    is_case = random.random(size) < expit(slope * score - 1.5)
    return pd.DataFrame(
        {
            "patient_id": [f"p{n}" for n in range(size)],
            "at": pd.Timestamp("2020-01-01", tz="UTC"),
            "score": score,
        }
        | {"ended_by": np.where(is_case, "event", "horizon"), "days": np.where(is_case, 5.0, 30.0)}
        | {"p_y": expit(score - 1.5)}
    )


def judged(main, change=OTHER_PATIENTS, text=STUDY, more=(), **frames):
    """The results of a main analysis, and of the samples under some alternatives."""
    text += "".join(f'[alternatives.{name}]\ntitle = "Choice {name}"\n{change}\n' for name in frames)
    study = parse_study(tomllib.loads(text))
    problems = {name: {"problem": "why" if frame is None else None} for name, frame in frames.items()}
    places = {f"samples_under_{name}": frame for name, frame in frames.items()}
    modules = [performance, *([thresholds] if study.analysis.bars else []), alternatives, *more]
    analyses = [analysis for module in modules for analysis in module.analyses(study)]
    for analysis in analyses:
        tables = Tables(places, {alternatives.COHORTS: {"alternatives": problems}})
        places |= analysis.compute(Samples(study, main, tables=tables)).tables
    return Results.exact(study, Tables(places), analyses), analyses


def said(results, analyses, part="answer"):
    blocks = (block for analysis in analyses for block in getattr(analysis, part)(results))
    return " ".join(f"{block.headline} {block.text}" for block in blocks if isinstance(block, Finding))


def blurred(frame, by):
    return frame.assign(score=frame["score"] + by * np.random.default_rng(1).normal(size=len(frame)))


def test_a_verdict_that_hangs_on_a_choice_is_open_and_names_it():
    main = cohort(4000)
    results, analyses = judged(main, a=blurred(main, 2), b=blurred(main, 0.2))
    assert results.verdicts == {"y": "open", "main analysis of y": "holds", "y hangs on": "a"}
    for words in (said(results.shared(), analyses), said(results, analyses, "closing")):
        assert words.startswith("The verdict is not firm: it hangs on the choice “Choice a”.")
        assert "Under “Choice a”, the AUROC is 0.6" in words and "Choice b" not in words


def test_a_failure_hangs_on_a_choice_too():
    better = cohort(4000)
    assert judged(blurred(better, 2), a=better)[0].verdicts == {
        "y": "open",
        "main analysis of y": "fails",
        "y hangs on": "a",
    }


def test_the_test_is_paired():
    """The two intervals overlap widely, but the same patients show the difference clearly."""
    main = blurred(cohort(3000), 0.4)
    results, _ = judged(
        main, a=main.assign(score=main["score"] + 0.55 * np.random.default_rng(2).normal(size=3000))
    )
    own, usual = results.figures(alternatives.TABLE)["a",]["y", "auroc"], results.main["y", "auroc"]
    assert own.estimate < 0.7 < usual.estimate and own.upper > usual.lower + 0.01
    assert results.verdicts["y hangs on"] == "a"


def test_a_wider_interval_is_no_disagreement():
    main = cohort(4000)
    parts = {f"part{n}": main[n::25] for n in range(10)}
    results, analyses = judged(main, **parts)
    assert (
        min(figures["y", "auroc"].estimate for figures in results.figures(alternatives.TABLE).values()) < 0.7
    )
    assert results.verdicts == {"y": "holds"} and "No alternative changes the answer" in said(
        results, analyses
    )


def test_a_narrower_population_explains_a_lower_auroc_only_as_far_as_it_goes():
    main = cohort(8000)
    is_low = main["score"] < 0.3
    results, _ = judged(main, a=main[is_low])
    assert (
        results.figures(alternatives.TABLE)["a",]["y", "auroc"].upper < 0.7
        and results.verdicts["y"] == "holds"
    )

    # The score is useless, but those with an earlier event get two more points, and often have it coded again.
    random = np.random.default_rng(0)
    had_one = random.random(8000) < 0.2
    is_case = random.random(8000) < np.where(had_one, 0.6, 0.05)
    main = main.assign(
        score=random.integers(0, 4, 8000) + 2.0 * had_one, ended_by=np.where(is_case, "event", "horizon")
    )
    results, _ = judged(main, text=STUDY.replace("0.75", "0.72"), a=main[~had_one])
    assert results.verdicts == {"y": "open", "main analysis of y": "holds", "y hangs on": "a"}


def test_a_risk_is_not_firm_where_two_ways_of_following_the_same_patients_differ():
    everyone = cohort(4000)
    seen = everyone[(everyone["ended_by"] == "event") | (np.arange(4000) % 3 == 0)]
    results, analyses = judged(seen, OTHER_FOLLOW_UP, a=everyone)
    assert results.verdicts == {"y": "holds", "risk of y hangs on": "a"}
    words = said(results.shared(), analyses)
    assert "The risk of y within 30 days is not firm" in words and "within 30 days was" not in words
    assert "the observed risk is 22%, against 45% in the main analysis" in words
    for other_patients in (OTHER_PATIENTS, "mapping.events.admission.absent = false"):
        assert judged(seen, other_patients, a=everyone)[0].verdicts == {"y": "holds"}


@pytest.mark.parametrize("follow_up", ["stay", "last_contact"])
def test_an_outcome_that_is_known_of_each_patient_has_the_figures_of_a_class(follow_up):
    frame, text = cohort(500), STUDY.replace("every", "first").replace("last_contact", follow_up)
    main, truth = judged(frame, text=text)[0].main, frame["ended_by"] == "event"
    expected = [roc_auc_score(truth, frame["score"]), average_precision_score(truth, frame["score"])]
    areas = [main["y", metric].estimate for metric in ("auroc_delong", "auprc")]
    assert areas == (pytest.approx(expected) if follow_up == "stay" else [None, None])


@pytest.mark.parametrize(("change", "is_firm"), [(OTHER_FOLLOW_UP, False), (OTHER_PATIENTS, True)])
def test_a_risk_that_is_not_firm_is_no_ground_to_blame_or_rescale_the_model(change, is_firm):
    everyone, text = (
        cohort(4000),
        STUDY.replace('score = "age"', 'risk = "age / 200"') + "monitoring.enabled = false\n",
    )
    seen = everyone[(everyone["ended_by"] == "event") | (np.arange(4000) % 3 == 0)]
    results, analyses = judged(seen, change, text, more=[risk_update], a=everyone)
    words = said(results.shared(), analyses)
    assert ("too low" in words, "face value" in words) == (is_firm, is_firm)
    assert results.verdicts["recalibration of y"] == ("helps" if is_firm else "unsettled")
    tables = Tables(
        {
            "alternatives": alternatives.TABLE.frame(
                row["figure"].row(row["class"], row["metric"], alternative="a")
                for row in results.rows(alternatives.TABLE)
            )
        }
    )
    assert bool(analyses[-1].compute(Samples(results.study, seen, tables=tables)).write_files) == is_firm


@pytest.mark.parametrize(
    ("factor", "power", "figure"), [(0.4, 1, "observed over expected"), (1, 2, "calibration slope")]
)
def test_the_bars_of_calibration_count_too(factor, power, figure):
    main, text = cohort(4000), STUDY.replace('score = "age"', 'risk = "age / 200"')
    other = main.assign(p_y=factor * expit(power * main["score"] - 1.5))
    results, analyses = judged(main, text=text, a=other)
    assert results.verdicts["y hangs on"] == "a" and f"the {figure} is" in said(results, analyses)


def test_a_bar_at_a_threshold_counts_too():
    main = cohort(4000)
    results, analyses = judged(
        main, text=f"{STUDY}analysis.max_alert_rate = 0.2\n", a=main.assign(score=main["score"] + 0.5)
    )
    assert (results.verdicts["max_alert_rate"], results.verdicts["y"]) == ("met", "open")
    assert "the alert rate is 31%, against 16% in the main analysis" in said(results, analyses)


def test_with_no_bar_it_does_not_say_that_the_answer_stands():
    main = cohort(2000)
    results, analyses = judged(
        main, text=STUDY.replace("analysis.expected_auroc = 0.75", ""), a=blurred(main, 2)
    )
    [section] = analyses[-1].sections(results)
    assert "lternative" not in said(results, analyses) and "no verdict" in section.blocks[0].headline


def test_with_no_model_the_chart_shows_the_risks():
    main = cohort(2000).assign(score=np.nan, p_y=np.nan)
    text = STUDY[: STUDY.index("model = ")]
    seen = main[(main["ended_by"] == "event") | (np.arange(2000) % 3 == 0)]
    results, analyses = judged(seen, OTHER_FOLLOW_UP, text, a=main)
    [section] = analyses[-1].sections(results.shared())
    risks = [round((frame["ended_by"] == "event").mean(), 2) for frame in (seen, main)]
    assert [point.estimate for point in section.blocks[1].points] == pytest.approx(risks, abs=0.011)
    assert results.verdicts == {"risk of y hangs on": "a"}


def test_too_few_patients_and_a_failure_are_said_and_change_no_verdict():
    main = cohort(2000)
    results, analyses = judged(main, few=blurred(main[:30], 9), none=main[:0], broken=None)
    words = said(results.shared(), analyses)
    assert results.verdicts == {"y": "holds"} and "No alternative changes" not in words
    assert "“Choice few” tells nothing: there are too few patients" in words
    assert "“Choice broken” tells nothing: it could not be worked out" in words


def test_an_alternative_that_differs_from_another_analysis_by_a_few_patients_is_withheld():
    main = cohort(2000)
    longer = main.assign(days=main["days"].where(main["ended_by"] == "event", 31.0))
    longer.loc[longer.index[longer["ended_by"] == "horizon"][:2], "ended_by"] = "event"
    frames = {"same": main, "near": main[3:], "far": main[500:], "near_far": main[504:], "longer": longer}
    results, analyses = judged(main, **frames, rescored=blurred(main[2:], 1))

    def rows(results):
        [section] = analyses[-1].sections(results)
        return {row[0].removeprefix("Choice "): row[1:] for row in section.blocks[-1].rows}

    shared = rows(results.shared())
    assert {name for name, cells in shared.items() if cells == ["*"] * 3} == {
        "near",
        "near_far",
        "longer",
        "rescored",
    }
    assert shared["same"] == shared["The main analysis"] and shared["far"][0] == "1,500"
    assert rows(results)["near"][0] == "1,997"
