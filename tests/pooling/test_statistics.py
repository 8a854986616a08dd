import numpy as np
import pytest
from scipy import stats

from pipeline.metrics.pooling import change, pool

# The 13 trials of the BCG vaccine (Colditz et al., 1994): ill and well among the vaccinated, and the controls.
BCG = np.array(
    [
        [4, 6, 3, 62, 33, 180, 8, 505, 29, 17, 186, 5, 27],
        [119, 300, 228, 13536, 5036, 1361, 2537, 87886, 7470, 1699, 50448, 2493, 16886],
        [11, 29, 11, 248, 47, 372, 10, 499, 45, 65, 141, 3, 29],
        [128, 274, 209, 12619, 5761, 1079, 619, 87892, 7232, 1600, 27197, 2338, 17825],
    ]
)


def test_the_bcg_trials_give_the_figures_of_metafor():
    a, b, c, d = BCG
    found = pool(np.log(a / (a + b) / (c / (c + d))), 1 / a - 1 / (a + b) + 1 / c - 1 / (c + d))
    assert (found.estimate, found.tau2, found.i2) == pytest.approx((-0.7145, 0.3132, 0.9222), abs=1e-4)
    assert found.interval == pytest.approx((-1.1084, -0.3206), abs=1e-4)
    assert found.prediction == pytest.approx((-1.9960, 0.5670), abs=1e-3)
    assert found.q_p_value == pytest.approx(stats.chi2.sf(152.2330, 12), rel=1e-3, abs=0)


def test_sites_that_agree_exactly_keep_their_sampling_error():
    found = pool(np.array([1.0, 1.0, 1.0, 1.0]), np.full(4, 0.04))
    assert (found.tau2, found.i2) == (0, 0)
    assert found.interval == pytest.approx((1 - 0.196, 1 + 0.196), abs=1e-4)


def test_two_sites_give_no_prediction_interval():
    assert pool(np.array([1.0, 2.0]), np.array([0.1, 0.1])).prediction is None


def sample(observed, errors, rng, chains=4000, sweeps=600):
    """Metropolis on the whole model, with an effect for each site: no Voigt profile, and no grid."""

    def log_density(state):
        mean, spread, effects = state[:, :1], np.exp(state[:, 1:2]), state[:, 2:]
        sites = -(effects**2) / 2 - np.log1p(((observed - mean - spread * effects) / errors) ** 2)
        priors = -((mean / 0.5) ** 2) / 2 - np.log1p((spread / 0.1) ** 2) + np.log(spread)
        return sites.sum(axis=1) + priors[:, 0]

    state = np.tile([np.median(observed), -3, *np.zeros(len(observed))], (chains, 1))
    current, draws = log_density(state), []
    for _ in range(sweeps):
        for column, reach in enumerate([0.04, 1, *np.ones(len(observed))]):
            proposal = state.copy()
            proposal[:, column] += reach * rng.normal(size=chains)
            proposed = log_density(proposal)
            taken = np.log(rng.random(chains)) < proposed - current
            state[taken], current[taken] = proposal[taken], proposed[taken]
        draws.append(state[:, :2].copy())
    mean, log_spread = np.concatenate(draws[sweeps // 2 :]).T
    return mean, np.exp(log_spread)


def test_the_grid_agrees_with_a_sampler():
    observed, errors = np.array([-0.11, -0.03, 0.02, -0.06, 0.05]), np.array([0.06, 0.03, 0.035, 0.04, 0.03])
    rng = np.random.default_rng(0)
    mean, spread = sample(observed, errors, rng, chains=1000)
    found = change(observed, errors**2)
    assert found.mean == pytest.approx(np.quantile(mean, [0.5, 0.025, 0.975]), abs=0.003)
    assert found.spread == pytest.approx(np.quantile(spread, [0.5, 0.025, 0.975]), rel=0.06)
    assert found.chance_of_loss == pytest.approx(np.mean(rng.normal(mean, spread) < -0.05), abs=0.01)


def test_a_simulated_effect_is_recovered():
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.005, 0.02, 200)
    found = change(rng.normal(-0.04, 0.03, 200) + errors * rng.standard_cauchy(200), errors**2)
    assert found.mean[1] < -0.04 < found.mean[2] < found.mean[1] + 0.02
    assert found.spread[1] < 0.03 < found.spread[2] < found.spread[1] + 0.02
