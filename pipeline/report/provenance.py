"""What any study's outputs say of where they come from."""

from pipeline.study.base import Study

_SYNTHETIC = "The patients are synthetic."
_MADE_UP = "Their outcomes are made up, so these figures are no evidence about any model."
_STAND_IN = (
    "The model is a stand-in, trained on synthetic data: nothing here is a finding about a published model."
)


def notices(study: Study, synthetic: bool = False) -> list[str]:
    """What every output must say."""
    if study.model.stand_in:
        return [_SYNTHETIC, _STAND_IN] if synthetic else [_STAND_IN]
    return [_SYNTHETIC, _MADE_UP] if synthetic else []
