"""A patient and a model to vary."""

import pandas as pd

from pipeline.study.load import load_study, parse_study

AIPAL = load_study()
CLASSES = ["p_ALL", "p_AML", "p_APL"]
PATIENT = {
    "age": 60.0,
    "WBC_G_L": 4.5,
    "MCV_fL": 93.0,
    "MCHC_g_L": 342.0,
    "Lymphocytes_G_L": 1.2,
    "Monocytes_G_L": 0.6,
    "Platelets_G_L": 75.0,
    "PT_percent": 89.0,
    "Fibrinogen_g_L": 3.9,
    "LDH_UI_L": 275.0,
}


def patients(*changes):
    rows = pd.DataFrame([PATIENT | change for change in changes], dtype=float)
    share = 100 * rows["Monocytes_G_L"] / rows["WBC_G_L"].where(rows["WBC_G_L"] != 0)
    return rows.assign(Monocytes_percent=rows.get("Monocytes_percent", share))


def study_with(**model):
    """The bundled study with another model, of two classes and two inputs unless told otherwise."""
    own = {"name": "Vendor", "classes": ["ALL", "AML"], "inputs": ["age", "LDH_UI_L"]}
    return parse_study({"extends": "acute-leukaemia", "model": own | model})
