from pipeline.metrics.episodes import Count


def auroc(truth, score, bootstrap):
    return Count(truth, score, score, bootstrap).area(score)["auroc"]
