"""What `evaluate` says, and what of it may leave the hospital."""

import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

from assets.cli.closing import show_files, show_verdicts
from pipeline.errors import CohortError
from pipeline.study.mapping import TableMapping
from pipeline.tasks.evaluate.request import Request
from pipeline.tasks.evaluate.run import evaluate
from tests.nights.test_sharing import marked
from tests.report.reading import table_rows
from tests.report.test_disclosure import files
from tests.validation.patients import patients

SHARED = ("report.html", "report", "summaries")
QUICK = 'extends = "acute-leukaemia"\n[analysis]\nresamples = 100\nrecalibration_resamples = 100\nlocal_models=false\n'


def evaluated(folder, frame, site=None, **options):
    """The published run, once the command's closing lines are printed."""
    frame.to_csv(folder / "table.csv", index=False)
    if site is not None:
        (folder / "site.toml").write_text(QUICK + site)
        options["study"] = str(folder / "site.toml")
    study, _ = evaluate(Request(folder / "table.csv", folder / "out", "diagnosis", **options))
    run = (folder / "out" / "latest").resolve()
    show_verdicts(run, study)
    show_files(run, study)
    return run


def shared_text(run):
    return " ".join(name + " " + content.decode() for name, content in files(run, *SHARED).items())


def sepsis(cases=60, controls=60, seed=0, scale=1.0):
    """With risks that mean what they say, times `scale`."""
    truth = np.repeat([1, 0], [cases, controls])
    log_odds = 2.5 * (np.random.default_rng(seed).normal(size=len(truth)) + 2.5 * (truth - 0.5))
    return pd.DataFrame({"diagnosis": truth, "p_sepsis": scale / (1 + controls / cases * np.exp(-log_odds))})


def metrics(run):
    return pd.read_parquet(run / "metrics.parquet").query("group == 'all'").set_index(["class", "metric"])


def test_a_model_of_which_nothing_was_claimed_gets_its_figures_and_no_verdict(tmp_path, capsys):
    weak = sepsis().assign(p_sepsis=lambda rows: rows["p_sepsis"].sample(frac=1, random_state=0).to_numpy())
    text = shared_text(evaluated(tmp_path, weak)) + capsys.readouterr().out
    assert "no verdict" in text and "AUROC 0." in text and "The model does not hold here." not in text
    assert "The model does not hold here." in shared_text(evaluated(tmp_path, weak, expected_auroc=0.85))


def test_a_model_that_ranks_well_with_risks_far_too_low_is_said_to_do_both(tmp_path, capsys):
    run = evaluated(tmp_path, sepsis(scale=1 / 35), expected_auroc=0.85)
    for text in (shared_text(run), capsys.readouterr().out):
        assert re.search(r"ranks patients well, but [^.]+\. Its risks are 3\d times too low", text)
        assert "The model holds here." not in text
    assert "The model holds here." in shared_text(evaluated(tmp_path, sepsis(), expected_auroc=0.85))


def test_copies_of_a_patients_row_change_nothing(tmp_path):
    once = sepsis(3, 40).assign(patient_id=lambda rows: [f"p{each}" for each in rows.index])
    expected = metrics(evaluated(tmp_path, once, expected_auroc=0.8))
    run = evaluated(tmp_path, pd.concat([once] * 10), expected_auroc=0.8)
    pd.testing.assert_frame_equal(metrics(run), expected)
    assert "Too few patients to judge the model" in shared_text(run)


def test_rows_of_one_patient_that_differ_are_resampled_and_counted_together(tmp_path):
    once = sepsis(30, 40, seed=1).assign(patient_id=lambda rows: [f"p{each}" for each in rows.index])
    expected = metrics(evaluated(tmp_path, once))
    many = pd.concat([once.assign(p_sepsis=once["p_sepsis"] * (1 - each / 1e9)) for each in range(10)])
    found = metrics(evaluated(tmp_path, many))
    for metric in ("auroc", "auroc_delong", "sensitivity", "f1", "brier", "calibration_intercept"):
        ours, theirs = (each.loc[("sepsis", metric)] for each in (found, expected))
        assert ours["upper"] - ours["lower"] == pytest.approx(theirs["upper"] - theirs["lower"], rel=0.25), (
            metric
        )
        assert ours["fewest_patients"] == theirs["fewest_patients"], metric
    few = evaluated(
        tmp_path, many[~many["patient_id"].isin([f"p{each}" for each in range(3, 30)])], expected_auroc=0.8
    )
    assert "Too few patients to judge the model" in shared_text(few) and not (few / "summaries").exists()


def test_a_table_with_repeated_patients_gets_every_analysis(tmp_path):
    frame = patients({"ALL": 40, "AML": 60, "APL": 20}).assign(
        patient_id=[f"p{each % 70}" for each in range(120)]
    )
    found = pd.read_parquet(evaluated(tmp_path, frame, "") / "recalibration.parquet")
    assert found.query("metric == 'confident_cutoff'")["fewest_patients"].tolist() == [40, 50, 20]
    assert found.query("metric == 'confident_cutoff'")["estimate"].between(0, 1).all()


def test_a_column_in_another_unit_stops_the_model(tmp_path):
    model = '[model]\nname = "Small"\nformat = "logistic"\nclasses = ["ALL", "AML"]\ninputs = ["MCHC_g_L"]\n'
    model += "coefficients.AML = { intercept = -10, MCHC_g_L = 0.03 }"
    frame = pd.DataFrame({"diagnosis": ["ALL", "AML"] * 20, "MCHC_g_L": np.linspace(31, 36, 40)})
    with pytest.raises(CohortError, match=r"MCHC_g_L is outside .* looks like g/dL.*--unit MCHC_g_L="):
        evaluated(tmp_path, frame, model, predict=True)
    told = evaluated(tmp_path, frame, model, predict=True, mapping=TableMapping(units={"MCHC_g_L": "g/dL"}))
    assert metrics(told).loc[("AML", "auroc"), "n"] == 40
    one_odd = frame.assign(MCHC_g_L=[33, *10 * frame["MCHC_g_L"][1:]])
    assert metrics(evaluated(tmp_path, one_odd, model, predict=True)).loc[("AML", "auroc"), "n"] == 40


@pytest.mark.parametrize("seed", range(3))
def test_a_printed_threshold_gives_its_printed_result(tmp_path, seed):
    frame = patients(seed=seed)
    run = evaluated(tmp_path, frame, "")
    targets = frame[frame["diagnosis"].isin(["ALL", "AML", "APL"])]
    printed = pd.read_csv(run / "report-internal" / "operating_points.csv", dtype=str).dropna(subset="Cutoff")
    assert len(printed) > 5
    for name, threshold, sensitivity in printed[["Diagnosis", "Cutoff", "Sensitivity"]].to_numpy():
        found = (targets.loc[targets["diagnosis"] == name, f"p_{name}"] >= float(threshold)).mean()
        assert sensitivity == f"{found:.2f}"
    cutoffs = pd.read_csv(run / "report" / "cutoffs.csv").set_index("Call")["After"]
    calls = pd.read_parquet(run / "recalibration.parquet").set_index(["judged", "class", "metric"])["count"]
    under = (frame.loc[frame["diagnosis"] == "AML", "p_ALL"] <= cutoffs["ALL ruled out, at or below"]).sum()
    assert calls["apparent", "ALL", "excluded_in_AML"] == under


def test_only_the_cutoffs_that_the_report_recommends_are_written(tmp_path):
    run = evaluated(tmp_path, patients(), "")
    assert set(tomllib.loads((run / "cutoffs.toml").read_text())["model"]["cutoffs"]) == {"ALL", "AML"}
    assert "APL: keep the cutoffs, as there are too few" in shared_text(run)
    assert not (evaluated(tmp_path, patients({"ALL": 12, "AML": 60}), "") / "cutoffs.toml").exists()


def test_a_summary_does_not_give_back_the_patients_of_no_class(tmp_path):
    def counts(others):
        frame = patients({"ALL": 60, "AML": 100, "APL": 30, "CLL": others})
        (tmp_path / str(others)).mkdir()
        run = evaluated(
            tmp_path / str(others), frame, "", mapping=TableMapping(means={"CLL": "other"} if others else {})
        )
        classes = json.loads((run / "summaries" / "all.json").read_text())["classes"]
        return [(each["cases"], each["controls"]) for each in classes.values()], [
            row.split(",")[0] for row in (run / "report" / "called.csv").read_text().splitlines()
        ]

    assert counts(2) == counts(0)


def test_no_group_is_named_unless_it_is_cleared_and_has_a_class(tmp_path):
    frame = sepsis().assign(
        ward=["Annex", "Attic", *["North", "North", "South"] * 39, "North"],
        anaesthetist=["Dr Aa", "Dr Bb"] * 60,
        patient_id=[f"PLANTED{each}" for each in range(120)],
    )
    run = evaluated(tmp_path, frame, by="ward", subgroups=("anaesthetist",))
    assert not re.search("Annex|Attic|North|South|Dr [AB]", shared_text(run))
    assert "anaesthetist 2" in shared_text(run) and "Dr Aa" in (run / "report-internal.html").read_text()
    # South is withheld too: with it, the rest of North would give away the two patients of Annex and Attic.
    named = json.loads((run / "manifest.json").read_text())["summaries"]
    assert named == {"all.json": "all", "ward_1.json": "North"}

    run = evaluated(tmp_path, frame, by="ward", shareable=("Ward",))
    assert {path.name for path in (run / "summaries").iterdir()} == {"all.json", "North.json"}
    assert not re.search("Annex|Attic", shared_text(run))

    run = evaluated(tmp_path, frame, by="patient_id", shareable=("patient_id",))
    assert [path.name for path in (run / "summaries").iterdir()] == [
        "all.json"
    ] and "PLANTED" not in shared_text(run)
    with pytest.raises(CohortError, match="--shareable names wart"):
        evaluated(tmp_path, frame, by="ward", shareable=("wart",))


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_one_changed_patient_alone_releases_nothing_new(tmp_path, capsys, seed, has_ids):
    """Night after night a random patient enters, leaves or changes. The fifth releases new files."""
    random, frame = np.random.default_rng(seed), sepsis(seed=seed)
    frame = frame.assign(patient_id=[f"p{each}" for each in frame.index]) if has_ids else frame
    first, nights = evaluated(tmp_path, frame), []
    released = files(first, *SHARED)
    for row in random.choice(len(frame), 5, replace=False):
        kind = random.integers(3) if has_ids else 0
        if kind == 0:
            frame.loc[row, "p_sepsis"] = random.random()
        elif kind == 1:
            frame = frame.drop(row)
        else:
            frame.loc[1000 + row] = [1, random.random(), f"new{row}"]
        capsys.readouterr()
        run = evaluated(tmp_path, frame.sample(frac=1, random_state=0))
        nights.append(
            (marked(run) == (True, released), "were carried forward from" in capsys.readouterr().out)
        )
        assert metrics(run).loc[("sepsis", "auroc"), "n"] == len(frame)
    assert nights == [(True, True)] * 4 + [(False, False)]


def test_a_changed_verdict_releases_nothing_and_another_analysis_does(tmp_path):
    frame = sepsis(20, 60)
    first = files(evaluated(tmp_path, frame, expected_auroc=0.8), *SHARED)
    run = evaluated(tmp_path, frame[1:], expected_auroc=0.8)
    assert marked(run) == (True, first) and b"Too few patients to judge the model" not in first["report.html"]
    assert "Too few patients to judge the model" in (run / "report-internal.html").read_text()
    assert marked(evaluated(tmp_path, frame, expected_auroc=0.8)) == (False, first)
    assert "Too few patients to judge the model" in shared_text(
        evaluated(tmp_path, frame[1:], expected_auroc=0.81)
    )


def test_new_rows_that_cannot_be_judged_do_not_release_what_one_patient_did(tmp_path):
    first = files(evaluated(tmp_path, sepsis()), *SHARED)
    more = pd.concat([sepsis(), sepsis(1, 1)[:1], sepsis(seed=1).assign(p_sepsis=np.nan)])
    assert marked(evaluated(tmp_path, more)) == (True, first)


def test_an_unrounded_report_is_never_called_fit_to_share(tmp_path, capsys):
    run = evaluated(tmp_path, patients({"ALL": 30, "AML": 40}), "min_count = 1")
    shared = files(run, *SHARED)
    assert all(b"protects no patient" in content for content in shared.values()) and len(shared) > 20
    printed = capsys.readouterr().out
    assert "Unrounded report, do not share:" in printed
    everything = printed + shared_text(run) + (run / "report-internal.html").read_text()
    assert not re.search("fit to share|Report to share|Share report|are rounded", everything)


def conclusions(page):
    """Each headline and its tone, without its figures."""
    found = re.findall(r'<p class="finding (\w+)"><strong>(.*?)</strong>', page.read_text())
    return [(tone, re.sub(r"(all but )?[≤≥]?\d[\d,.]*%?|\*", "#", headline)) for tone, headline in found]


def test_18_cases_at_a_hospital_are_too_few_in_both_copies(tmp_path):
    poor = sepsis(18, 60).assign(site="Annex", p_sepsis=lambda rows: 1 - rows["p_sepsis"])
    frame = pd.concat([sepsis(80, 80).assign(site="Main"), poor])
    run = evaluated(tmp_path, frame, by="site")
    for copy in ("report.html", "report-internal.html"):
        assert ("unsure", "Too few patients to compare the groups.") in conclusions(run / copy)
    assert ["Annex", "80", "20"] in [row[1:4] for row in table_rows(run / "report.html", "subgroups_sepsis")]


@pytest.mark.parametrize("seed", range(6))
def test_both_copies_reach_the_same_conclusions(tmp_path, seed):
    random = np.random.default_rng(seed)
    sites = [
        sepsis(random.integers(17, 24), random.integers(17, 60), seed + n, random.uniform(0.6, 1)).assign(
            site=name
        )
        for n, name in enumerate(["North", "South"])
    ]
    as_outcome = {"thresholds": (0.5,)} if seed % 2 else {}
    run = evaluated(tmp_path, pd.concat(sites), by="site", expected_auroc=0.9, **as_outcome)
    shared = conclusions(run / "report.html")
    assert len(shared) > 8 and shared == conclusions(run / "report-internal.html")


def test_the_size_that_is_needed_does_not_tell_small_counts_apart(tmp_path):
    def answer(cases):
        (folder := tmp_path / str(cases)).mkdir()
        text = shared_text(evaluated(folder, sepsis(cases, 50 - cases), expected_auroc=0.8))
        return re.search(r"A (firm estimate|verdict) takes[^<]*", text)[0]

    assert answer(5) == answer(6) == answer(7) != answer(12)


def test_many_rows_of_three_patients_are_not_followed_over_time(tmp_path):
    frame = sepsis().sample(frac=1, random_state=0)
    frame = frame.assign(
        patient_id=["a", "b", "c"] * 40, day=pd.date_range("2020", periods=120, freq="9D").date
    )
    assert "Brier score by period" not in shared_text(evaluated(tmp_path, frame, date="day"))
    frame["patient_id"] = [f"p{each // 2}" for each in range(120)]
    assert "Brier score by period" in shared_text(evaluated(tmp_path, frame, date="day"))


def test_no_brier_score_over_time_tells_a_few_cases(tmp_path):
    """With low risks, a mean of 0.02 in 100 patients is two cases."""
    days = pd.date_range("2020-01-01", "2023-12-31", periods=400).date
    frame = pd.DataFrame({"diagnosis": 0, "p_death": np.linspace(0.005, 0.02, 400), "at": days})
    frame.loc[[145, 320, 370], "diagnosis"] = 1
    run = evaluated(tmp_path, frame.assign(sex=["f", "m"] * 200), date="at", factors=("sex",))
    means = [row[2][:5] for row in table_rows(run / "report-internal.html", "score-by-period")]
    assert means == ["0.000", "0.010", "0.000", "0.020"]
    shared = shared_text(run)
    assert "No period has enough cases and controls" in shared
    assert not re.search("score-trend|score-by-period|differ by sex|Updating would", shared)
    assert pd.read_parquet(run / "score_factors.parquet")["fewest_patients"].sum() == 3


def test_the_range_of_net_benefit_does_not_tell_what_became_of_one_patient(tmp_path):
    def conclusion(outcome):
        (folder := tmp_path / str(outcome)).mkdir()
        frame = sepsis(60, 540, scale=0.3)
        frame.loc[0] = outcome, 0.87
        return re.search("it beats acting on everyone[^.]*", shared_text(evaluated(folder, frame)), re.I)[0]

    assert conclusion(1)[-3:] == conclusion(0)[-3:] < "31%"


def test_the_rows_of_repeated_patients_are_not_called_patients(tmp_path):
    frame = sepsis(90, 90).assign(patient_id=np.arange(180) // 3)
    run = evaluated(tmp_path, frame)
    assert "180 patients" not in shared_text(run) and "of 180 predictions" in shared_text(run)
    assert json.loads((run / "summaries/all.json").read_text())["classes"]["sepsis"]["unit"] == "samples"


def test_a_periods_few_cases_do_not_follow_from_the_other_brier_scores(tmp_path):
    days = np.concatenate(
        [pd.date_range(f"{year}-01-01", periods=100, freq="3D").date for year in range(2020, 2024)]
    )
    truth = np.concatenate([np.arange(100) % step == 0 for step in (8, 9, 10, 50)])
    run = evaluated(tmp_path, pd.DataFrame({"diagnosis": truth, "p_death": 0.01, "at": days}), date="at")
    means = [row[2] for row in table_rows(run / "report.html", "score-by-period")]
    assert means[-1] == "*" and means.count("*") == 2


@pytest.mark.parametrize("seed", range(3))
def test_acting_on_pure_noise_is_not_said_to_help(tmp_path, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"diagnosis": random.random(800) < 0.1, "p_death": random.uniform(0.01, 0.2, 800)})
    assert "o range of risks was found" in shared_text(evaluated(tmp_path, frame))
