"""Options of `evaluate` that do not go together."""

from math import inf

from pipeline.tasks.evaluate.request import Request


def mistake_in(asked: Request) -> str | None:
    """The first one, with its remedy."""
    follows_a_score = asked.date and asked.score and not (asked.by or asked.subgroups or asked.predict)
    is_labelled = asked.label or (follows_a_score and not (asked.time or asked.points))
    mistakes = {
        "Give --label the column of true diagnoses or outcomes.": not is_labelled,
        "--score and --factor need a column of dates. Name it with --date.": (
            (asked.score or asked.factors) and not asked.date
        ),
        "Give --expected-auroc a figure between 0.5 and 1.": (
            asked.expected_auroc is not None and not 0.5 < asked.expected_auroc < 1
        ),
        "--time and --horizon go together. Give both, or neither.": bool(asked.time)
        != (asked.horizon is not None),
        "Give --horizon a time above 0.": asked.horizon is not None and not 0 < asked.horizon < inf,
        "--competing needs a column of follow-up times. Name it with --time.": asked.competing
        and not asked.time,
        "The study's model gives the score, so leave out --points.": asked.predict and asked.points,
        "The study names the model that predicts, so leave out --model-name.": asked.predict
        and asked.model_name,
    }
    return next((mistake for mistake, is_made in mistakes.items() if is_made), None)
