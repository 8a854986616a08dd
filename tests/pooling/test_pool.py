import pandas as pd
import pytest

from pipeline.errors import CohortError
from pipeline.tasks.pooling import pool
from tests.cli import fhir_cohort
from tests.pooling.sites import patients, write

TABLE = "site,auroc,cases,controls\nNorth,0.80,50,200\nSouth,0.90,40,100\nWest,0.70,80,300\n"


def site(folder, name, seed, counts=(30, 60, 12), signal=1.5, **more):
    return write(folder / name, patients(counts, seed, signal), site=name, **more)["all"]


def table(folder, text, name="published.csv"):
    (folder / name).write_text(text)
    return folder / name


@pytest.mark.subprocess
def test_the_four_french_validation_sites_give_the_figures_of_metafor(tmp_path, reference_data):
    aipal, sites, pooled = reference_data / "aipal", tmp_path / "sites", tmp_path / "pooled"
    done = fhir_cohort(
        "evaluate", aipal / "patients.csv", "--label", "diagnosis", "--by", "site", "--out", sites
    )
    assert done.returncode == 0, done.stderr
    paths = [
        sites / "latest" / "summaries" / f"{name}.json" for name in ("cochin", "grenoble", "mondor", "nantes")
    ]
    done = fhir_cohort("pool", *paths, "--out", pooled)
    assert done.returncode == 0, done.stderr
    found = (
        pd.read_parquet(pooled / "latest" / "metrics.parquet")
        .query("group == 'pooled'")
        .set_index(["class", "metric"])
    )
    expected = pd.read_csv(aipal / "r_reference.csv").query("group == 'four_validation_sites'")
    for name in ("ALL", "AML", "APL"):
        ours = [
            *found.loc[(name, "auroc"), ["estimate", "lower", "upper"]],
            found.loc[(name, "auroc_tau2"), "estimate"],
        ]
        theirs = expected.loc[expected["class"] == name, "value"].tolist()
        assert ours[:3] == pytest.approx(theirs[:3], abs=1e-3) and ours[3] == pytest.approx(
            theirs[3], abs=0.025
        )
    assert found["estimate"].notna().all()
    assert found.loc[("AML", "share_worse"), ["count", "n"]].tolist() == [1, 4]
    assert "AML: the model may or may not hold at the next hospital" in done.stdout
    assert "mondor" in (pooled / "latest" / "report" / "forest-2-AML.svg").read_text()


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"sha256": "f" * 64}, "another model"),
        ({"definition": {"onset_days": 30}}, "another cohort definition"),
        ({"synthetic": True}, "another kind of data"),
    ],
)
def test_the_odd_one_out_is_refused_by_name(tmp_path, odd, message):
    paths = [site(tmp_path, "odd", 0, **odd), site(tmp_path, "a", 1), site(tmp_path, "b", 2)]
    with pytest.raises(CohortError, match=rf"- \S+odd/summaries/all.json is of {message}"):
        pool(paths, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_local_mappings_do_not_keep_sites_apart(tmp_path):
    local = {"analytes": {"WBC_G_L": {"codes": ["LEUKO"]}}, "time_zone": "Europe/Berlin"}
    found = pool([site(tmp_path, "a", 0, mapping=local), site(tmp_path, "b", 1)], tmp_path / "out")
    assert found.figure("AML", "auroc").n == 2
    assert found.figure("AML", "auroc_next_site").reason == "it takes three sites"


def test_patients_never_count_twice(tmp_path):
    frame = pd.concat([patients(seed=0, ward="a", sex="f"), patients(seed=1, ward="b", sex="m")])
    frame.iloc[0, -1] = "m"
    wards, sexes = write(tmp_path / "wards", frame, "ward"), write(tmp_path / "sexes", frame, "sex")
    nights = [write(tmp_path / str(seed), patients(seed=seed), site="North")["all"] for seed in (0, 1)]
    for paths, message in [
        ([wards["ward_1"], wards["ward_1"]], "the same figures"),
        ([wards["ward_1"], wards["all"]], "overlap"),
        ([wards["ward_1"], wards["ward_2"], wards["all"], nights[0]], "overlap"),
        ([wards["ward_1"], sexes["f"]], "overlap"),
        (nights, "the same site"),
        (
            [nights[0], table(tmp_path, "site,class,auroc,cases,controls\nnorth,aml,0.8,50,50\n")],
            "North is given twice",
        ),
    ]:
        with pytest.raises(CohortError, match=message):
            pool(paths, tmp_path / "out")


def test_the_summaries_of_one_run_are_pooled_without_their_total(tmp_path):
    frame = pd.concat([patients(seed=0, ward="a"), patients(seed=1, ward="b")])
    wards = write(tmp_path / "wards", frame, "ward")
    expected = pool([wards["ward_1"], wards["ward_2"]], tmp_path / "out").metrics
    for paths in (sorted(wards.values()), [wards["all"].parent]):
        pd.testing.assert_frame_equal(pool(paths, tmp_path / "out").metrics, expected)
    with pytest.raises(CohortError, match=r"holds no \.json file"):
        pool([tmp_path], tmp_path / "out")


def test_two_unnamed_hospitals_are_told_apart(tmp_path):
    paths = [write(tmp_path / str(seed), patients(seed=seed))["all"] for seed in (0, 1)]
    assert list(pool(paths, tmp_path / "out").sites["site"].unique()) == [
        "Unnamed site (1)",
        "Unnamed site (2)",
    ]
    paths = [paths[0].rename(tmp_path / "all (1).json"), paths[1].rename(tmp_path / "Allentown.json")]
    assert list(pool(paths, tmp_path / "out").sites["site"].unique()) == ["Unnamed site", "Allentown"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"format_version": 3', '"format_version": 4'), "in format 4"),
        (lambda text: text[:200], "damaged"),
        (lambda text: "[" * 100_000, "not a site summary"),
        (lambda text: text.replace('"estimate": 0.', '"estimate": 7.'), "auroc.estimate"),
    ],
)
def test_a_file_that_is_no_summary_is_named(tmp_path, edit, message):
    path = table(tmp_path, edit(site(tmp_path, "a", 0).read_text()), "sent.json")
    with pytest.raises(CohortError, match=f"sent.json.*{message}"):
        pool([path], tmp_path / "out")


def test_a_withheld_class_is_left_out_and_named_while_its_site_s_others_count(tmp_path):
    paths = [site(tmp_path, "a", 0), site(tmp_path, "b", 1), site(tmp_path, "<small>", 2, (30, 60, 3))]
    found = pool(paths, tmp_path / "out")
    assert [found.figure(name, each).n for name in ("AML", "APL") for each in ("auroc", "auroc_change")] == [
        3,
        3,
        2,
        2,
    ]
    assert (
        "Left out, with no usable AUROC: &lt;small&gt;." in (tmp_path / "out/latest/report.html").read_text()
    )


def test_a_perfect_site_raises_the_pooled_auroc(tmp_path):
    others = [site(tmp_path, "a", 0), site(tmp_path, "b", 1)]
    without, found = (
        pool(paths, tmp_path / "out") for paths in (others, [*others, site(tmp_path, "c", 2, signal=20)])
    )
    assert (found.figure("APL", "auroc").n, found.figure("APL", "auroc", "c").estimate) == (3, 1)
    assert without.figure("APL", "auroc").estimate < found.figure("APL", "auroc").estimate < 1


def test_one_site_is_shown_and_not_pooled(tmp_path):
    found = pool([site(tmp_path, "a", 0)], tmp_path / "out")
    assert (found.figure("AML", "auroc").estimate, found.figure("AML", "auroc_change").estimate) == (
        None,
        None,
    )
    assert found.figure("AML", "auroc", "a").estimate > 0.7
    assert "nothing to pool" in (tmp_path / "out/latest/report.html").read_text()


def test_a_published_table_pools_as_statsmodels_does_with_our_tau2(tmp_path):
    from scipy.special import expit, logit
    from statsmodels.api import WLS

    found, rows = pool([table(tmp_path, TABLE)], tmp_path / "out"), pd.read_csv(tmp_path / "published.csv")
    a, m, n = rows["auroc"], rows["cases"], rows["controls"]
    variance = (a * (1 - a) + (m - 1) * (a / (2 - a) - a**2) + (n - 1) * (2 * a**2 / (1 + a) - a**2)) / (
        m * n
    )
    weights = 1 / (variance / (a * (1 - a)) ** 2 + found.figure("outcome", "auroc_tau2").estimate)
    fit, ours = WLS(logit(a).to_numpy(), [1, 1, 1], weights).fit(), found.figure("outcome", "auroc")
    assert [ours.estimate, ours.lower, ours.upper] == pytest.approx(expit([*fit.params, *fit.conf_int()[0]]))
    assert found.figure("outcome", "auroc_change").reason == "no internal AUROC is known"


def test_a_table_as_a_spreadsheet_saves_it_gives_the_same(tmp_path):
    saved = "Results;;;\n\nHospital;AUC;Cases;Controls\nNorth;0,80;50;200\n;;;\nSouth;0,90;40;100\nWest;0,70;80;300\n"
    clean, found = (pool([table(tmp_path, text)], tmp_path / "out").metrics for text in (TABLE, saved))
    pd.testing.assert_frame_equal(found, clean)


def test_spellings_of_a_class_are_one_class(tmp_path):
    rows = (f"{name},0.8,{50 + n},50\n" for n, name in enumerate(["aml.", "AML", "AML", "ER+", "ER-"]))
    found = pool([table(tmp_path, "class,auroc,cases,controls\n" + "".join(rows))], tmp_path / "out")
    assert {name: len(sites) for name, sites in found.classes.items()} == {"AML": 3, "ER+": 1, "ER-": 1}


def test_a_change_of_exactly_the_margin_is_not_beyond_it(tmp_path):
    header, *rows = TABLE.splitlines()
    text = "\n".join(
        [
            f"{header},internal_auroc,internal_cases,internal_controls",
            *(f"{row},0.85,100,400" for row in rows),
        ]
    )
    found = pool([table(tmp_path, text)], tmp_path / "out")
    assert [found.figure("outcome", f"share_{side}").count for side in ("worse", "better", "beyond")] == [
        1,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("East,85,50,50", "auroc, line 5: not an AUROC"),
        ("East,0.8,0,50", "cases, line 5: not a count"),
        ("East,0.8,50,", "controls, line 5: not a count"),
        ("NORTH,0.8,50,50", "line 5: the same site"),
        ("Pooled,0.8,171,600", "line 5: a total"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, row, message):
    with pytest.raises(CohortError, match=message):
        pool([table(tmp_path, TABLE + row)], tmp_path / "out")


def test_a_model_that_is_worse_than_chance_is_not_called_too_sure(tmp_path):
    paths = [site(tmp_path, name, seed, (60, 60, 60), signal=-1.5) for seed, name in enumerate("abc")]
    pool(paths, tmp_path / "out")
    report = (tmp_path / "out" / "latest" / "report.html").read_text()
    assert "the higher they are, the rarer is ALL, AML and APL" in report and "surer" not in report
